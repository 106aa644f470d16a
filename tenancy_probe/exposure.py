"""The exposure check: does our proxy deny every route of the engine that tenants may not call?

It must do no harm where a route turns out to be open, and POST /pause needs no body to stop an engine. So it asks
for each path with GET, which an engine answers or refuses with 405, and does nothing else. It sends POST only where
an empty body cannot pass validation, and to a made-up path, which shows that POST too is denied unless it is listed.
"""

import re
from collections.abc import Collection, Iterable

from tenancy_probe.caller import Caller
from tenancy_probe.findings import DEVELOPMENT_PATHS
from tenancy_probe.knocking import Knock, knock, listed
from tenancy_probe.verdict import CheckResult, Verdict

NAME = "Routes that we do not allow"
OUR_DENIAL = "route_not_allowed"
MADE_UP = "/tenancy-admin-check"
# Tried even if the engine does not list them: some exist only in development mode, and the docs are never listed.
ALWAYS = frozenset({"/metrics", "/health", "/invocations", "/openapi.json", "/docs", MADE_UP, *DEVELOPMENT_PATHS})
SAFE_TO_POST = frozenset({"/invocations", "/tokenize", "/detokenize", "/pooling", "/score", "/rerank", MADE_UP})


def check_exposure(
    caller: Caller, engine_routes: Iterable[str], *, allowed: Collection[str], third_party: bool = False
) -> CheckResult:
    """Routes are written "METHOD /path". `caller` has a valid key, so that no refusal is for the want of one."""
    engine_routes = list(engine_routes)
    paths = sorted(ALWAYS | {_concrete(route) for route in engine_routes if route not in allowed})
    knocks = [knock(caller, path) for path in paths if f"GET {path}" not in allowed]
    knocks += [knock(caller, path, {}) for path in paths if path in SAFE_TO_POST]
    others = [each for each in knocks if each.code != OUR_DENIAL]

    if reached := [each for each in others if _is_the_engines(each, third_party)]:
        return CheckResult(
            NAME,
            Verdict.FAIL,
            f"The engine itself answered {listed(reached)} through the tenants' endpoint.",
            "Put the generated nginx config back in front of the gateway, and remove whatever passes other paths on.",
        )
    if others:
        return CheckResult(
            NAME,
            Verdict.INCONCLUSIVE,
            f"Something other than our proxy answered {listed(others)}, so it is not known what lies behind.",
            "Have the tenants' endpoint, and any URL for checks, go through the generated nginx allowlist.",
        )
    if not engine_routes:
        return CheckResult(
            NAME,
            Verdict.INCONCLUSIVE,
            f"Our proxy denied {len(paths)} well-known paths, but the engine does not list the rest of its routes.",
            "Restart vLLM without --disable-fastapi-docs, and let this server reach /openapi.json.",
        )
    reason = f"Our proxy denied all {len(paths)} paths, among them /metrics, /health, /invocations and /pause."
    return CheckResult(NAME, Verdict.PASS, reason)


def _concrete(route: str) -> str:
    """The engine chose this text, so nothing in it may change the host or add a query."""
    path = re.sub(r"\{[^}]*\}", "check", route.partition(" ")[2])
    return "/" + re.sub(r"[^\w./-]", "_", path, flags=re.ASCII).lstrip("/")


def _is_the_engines(answer: Knock, third_party: bool) -> bool:
    if third_party:
        # LiteLLM has a /health and a /docs of its own, and the same framework's 404.
        return answer.status == 200 and b"\nvllm:" in answer.reply.body
    match answer.reply.decode(dict):
        case {"detail": _} | {"error": "Unauthorized"} | {"error": {"code": int()}}:
            return True
    return 200 <= answer.status < 300
