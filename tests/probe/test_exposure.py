import json
from http.server import BaseHTTPRequestHandler

import pytest

from tenancy_probe.access import check_exposure
from tenancy_probe.caller import Caller
from tests.stack.upstream import serving

OURS = 404, json.dumps({"error": {"code": "route_not_allowed"}})
ROUTES = ["POST /v1/completions", "POST /scale_elastic_ep", "POST /v1/responses/{response_id}/cancel"]


def check(answers, routes=ROUTES, **options):
    seen = []

    class Endpoint(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append(f"{self.command} {self.path}")
            status, body = answers.get(self.path, OURS)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        do_POST = do_GET

    with serving(Endpoint) as address:
        caller = Caller("canary", f"http://{address}/v1", "key")
        return check_exposure(caller, routes, allowed=["POST /v1/completions"], **options), seen


def test_every_listed_route_is_tried_and_one_that_changes_the_engine_only_with_get():
    result, seen = check({})

    assert result.verdict == "pass"
    assert {"GET /scale_elastic_ep", "GET /v1/responses/check/cancel", "GET /abort_requests"} <= set(seen)
    assert not {"POST /scale_elastic_ep", "POST /abort_requests", "POST /pause", "GET /v1/completions"} & set(seen)


@pytest.mark.parametrize(
    ("answer", "third_party", "verdict"),
    [
        ((404, '{"detail": "Not Found"}'), False, "fail"),
        ((405, '{"detail": "Method Not Allowed"}'), False, "fail"),
        ((403, "<html>Forbidden</html>"), False, "inconclusive"),
        ((404, '{"detail": "Not Found"}'), True, "inconclusive"),
        ((200, "# TYPE vllm:x gauge\nvllm:x 1"), True, "fail"),
    ],
)
def test_only_our_own_denial_is_a_pass(answer, third_party, verdict):
    assert check({"/metrics": answer}, third_party=third_party)[0].verdict == verdict


def test_an_engine_that_lists_no_routes_cannot_pass():
    assert check({}, routes=[])[0].verdict == "inconclusive"
