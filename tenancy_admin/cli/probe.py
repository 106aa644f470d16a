import json
import re
import socket
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from tenancy_admin.stack.errors import StackError
from tenancy_gateway import environment
from tenancy_gateway.environment import SettingError

SUMMARY = "Try a pool's registered addresses from this host, and upload what was seen. Needs no installation."

ROUTE = "/api/v1/network-probe/"
PORTAL_SECONDS = 60


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "The pool's Network page gives the whole command, with a token in TENANCY_PROBE_TOKEN."
    parser.add_argument(
        "--from",
        dest="vantage",
        choices=["tenant", "monitoring"],
        required=True,
        help="where this host stands: the pool must be closed to tenants, and give its metrics to monitoring",
    )
    parser.add_argument("--portal", required=True, metavar="URL", help="the portal's address")
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def handle(options: Namespace) -> int:
    import msgspec

    from tenancy_probe import verdict
    from tenancy_probe.network_probe import Vantage, observe
    from tenancy_probe.verdict import CheckResult, overall

    token = environment.read("probe_token")
    if not token:
        raise SettingError("Set TENANCY_PROBE_TOKEN. An operator gets a token from the pool's Network page.")
    if not re.fullmatch(r"[!-~]+", token):
        raise SettingError("TENANCY_PROBE_TOKEN holds more than a token. Copy it again from the pool's Network page.")
    if not options.portal.startswith(("http://", "https://")):
        raise SettingError("--portal needs a URL that starts with https:// or http://.")

    assignment = _ask(options.portal, token, "addresses")
    if assignment["vantage"] != options.vantage:
        raise SettingError(f"This token is for --from {assignment['vantage']}. Get one for this side.")
    print(f"Trying {', '.join(assignment['addresses'])}", file=sys.stderr)
    observations = observe(assignment["addresses"], Vantage(options.vantage))
    host = re.sub(r"[^\w.-]", "-", socket.gethostname()) or "unnamed"
    probe = _ask(options.portal, token, "checks", {"host": host, "observations": observations})

    results = msgspec.convert(probe["checks"], list[CheckResult])
    conclusion = f"The portal has recorded it for the pool {probe['pool']}."
    print(json.dumps(probe) if options.json else verdict.as_text(results, conclusion))
    return verdict.EXIT_CODES[overall(results)]


def _ask(portal: str, token: str, expected: str, body: dict[str, object] | None = None) -> dict[str, Any]:
    from tenancy_probe.transport import TransportError, fetch

    try:
        reply = fetch(portal.rstrip("/") + ROUTE, api_key=token, json=body, seconds=PORTAL_SECONDS)
    except TransportError as error:
        raise StackError(f"The portal could not be asked: {error}") from None
    match reply.status, reply.decode(dict):
        case 200 | 201, dict(answer) if expected in answer:
            return answer
        case 401 | 403, {"detail": str(refusal)}:
            raise SettingError(refusal)
        case 400, dict(faults):
            raise StackError(f"The portal refused the result: {json.dumps(faults)}")
    raise StackError(f"No portal's answer came from that address ({reply.error_message(token)}). Check --portal.")
