import os
import re
import sys
from argparse import ArgumentParser, Namespace

from tenancy_gateway.environment import SettingError, count

SUMMARY = (
    "Find out whether two tenants of any OpenAI-compatible gateway share a prompt cache. "
    "Put their keys in SCAN_KEY_A and SCAN_KEY_B."
)
# Long enough to wait out a limit by the minute, twice.
PATIENCE_SECONDS = 130

CONCLUSIONS = {
    "pass": (
        "Key B did not find key A's prompts in the cache. That is one pair of keys and one model; a gateway that "
        "ties each key to a replica of its own also passes."
    ),
    "fail": "One tenant can learn what another has sent, by guessing a prompt and watching how fast it is answered.",
    "inconclusive": "The scan could not have seen a leak, so this is no pass.",
}
QUICK_PASS = "A leak that happens only now and then takes --thorough to find."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="the gateway's address, with or without /v1")
    add("--model", required=True, help="a model that both keys may use")
    add("--thorough", action="store_true", help="60 trials and timing on every route: thousands of requests")
    add("--route", action="append", default=[], metavar="PATH", help="check only this route; may be repeated")
    add("--block-size", type=count, metavar="TOKENS", help="the engine's cache block, if known (default: measured)")
    add("--replicas", type=count, metavar="N", help="reach at least this many replicas (default: measured)")
    add("--json", action="store_true", help="print one JSON document")


def handle(options: Namespace) -> int:
    from tqdm import tqdm

    from tenancy_probe.caller import Caller
    from tenancy_probe.routes import ROUTES
    from tenancy_probe.scan import Scan
    from tenancy_probe.verdict import Verdict, overall, present

    url, key_a, key_b = _base_url(options.url), _key("SCAN_KEY_A"), _key("SCAN_KEY_B")
    if key_a == key_b:
        raise SettingError("SCAN_KEY_A and SCAN_KEY_B hold the same key. Give the keys of two different tenants.")
    if not set(options.route) <= set(ROUTES):
        raise SettingError(f"--route takes one of {', '.join(ROUTES)}.")

    # A log gets a line now and then, and not ten a second.
    with tqdm(desc="Scanning", unit=" requests", file=sys.stderr, mininterval=0.1 if sys.stderr.isatty() else 5) as bar:

        def expect(requests: int) -> None:
            bar.total = bar.n + requests
            bar.refresh()

        results = Scan(
            Caller("key A", url, key_a, patience=PATIENCE_SECONDS),
            Caller("key B", url, key_b, patience=PATIENCE_SECONDS),
            options.model,
            thorough=options.thorough,
            routes=options.route,
            block_size=options.block_size,
            replicas=options.replicas,
            progress=bar.update,
            expect=expect,
        ).run()
        # A refused round ends early, and a route with no counts takes longer.
        expect(0)

    conclusion = CONCLUSIONS[overall(results)]
    if overall(results) is Verdict.PASS and not options.thorough:
        conclusion += f" {QUICK_PASS}"
    return present(results, as_json=options.json, conclusion=conclusion)


def _base_url(text: str) -> str:
    from tenancy_probe.preflight import normalise_url

    try:
        return normalise_url(text.strip().rstrip("/").removesuffix("/chat/completions")) + "/v1"
    except ValueError as error:
        raise SettingError(str(error)) from None


def _key(name: str) -> str:
    key = os.environ.get(name, "").strip()
    if not key:
        raise SettingError(f"{name} is not set. Put two different tenants' API keys in SCAN_KEY_A and SCAN_KEY_B.")
    if not re.fullmatch(r"[!-~]+", key):
        raise SettingError(f"{name} holds a space, a line break or a character outside ASCII. Set it to the key alone.")
    return key
