"""What a probe's observations show. Silence counts as closed only where something was there to answer."""

from collections.abc import Collection, Sequence
from ipaddress import ip_address

from tenancy_probe.network_probe import Observation, Seen, Vantage, is_engine
from tenancy_probe.verdict import CheckResult, Verdict

Finding = tuple[Verdict, str, str]

AGAIN = "then run the probe again."
_SHUT = {
    Seen.REFUSED: "the connection was refused",
    Seen.SILENT: "the connection was not answered",
    Seen.NO_ROUTE: "there is no route to it",
}


def judge(vantage: Vantage, observations: Sequence[Observation], down: Collection[str]) -> list[CheckResult]:
    """`down` holds the engines that did not answer the portal itself."""
    decide = _from_tenant if vantage is Vantage.TENANT else _from_monitoring
    return [CheckResult(observed.address, *decide(observed, down)) for observed in observations]


def _from_tenant(observed: Observation, down: Collection[str]) -> Finding:
    if observed.seen in (Seen.OPEN, Seen.SCRAPED):
        harm = "skip the gateway and its salt" if is_engine(observed.address) else "reach the engines' own traffic"
        return (
            Verdict.FAIL,
            f"It accepts connections from this host, so a tenant could {harm}.",
            f"Close it to tenants' networks with a firewall or a network policy, {AGAIN}",
        )
    if blind := _blind(observed, down):
        return blind
    reason = f"Closed: {_SHUT[observed.seen]}, while the pool was up."
    if not is_engine(observed.address):
        reason += " That the pool listens on this address is stated by the operator, not measured."
    return Verdict.PASS, reason, ""


def _from_monitoring(observed: Observation, down: Collection[str]) -> Finding:
    if observed.seen is Seen.SCRAPED:
        return Verdict.PASS, "/metrics gave vLLM's series.", ""
    cause = _SHUT.get(observed.seen) or observed.detail or "the reply was not understood"
    return _blind(observed, down) or (
        Verdict.FAIL,
        f"The engine is up, but /metrics cannot be scraped from this host: {cause}.",
        f"Let the monitoring network read /metrics, {AGAIN}",
    )


def _blind(observed: Observation, down: Collection[str]) -> Finding | None:
    """Why not getting through says nothing about the network."""
    if observed.seen is Seen.NOT_TRIED:
        reason, remedy = f"This host could not try it: {observed.detail or 'no cause given'}.", "Mend that"
    elif observed.seen is Seen.UNRESOLVED or not observed.ips:
        reason = "The name does not resolve on this host, so its IP address was never tried."
        remedy = "Register the IP address, or add the name to this host's hosts file"
    # The portal cannot see an inter-node port, so it goes by the engines that listen on it.
    elif observed.address in down or (down and not is_engine(observed.address)):
        reason = "An engine did not answer the portal either, so nothing may have been listening."
        remedy = "Start the engine"
    elif observed.seen is not Seen.OPEN and all(map(_is_own, observed.ips)):
        reason = "On this host the address means the host itself, so the pool was never tried."
        remedy = "Register an address that other hosts would use"
    else:
        return None
    return Verdict.INCONCLUSIVE, reason, f"{remedy}, {AGAIN}"


def _is_own(ip: str) -> bool:
    address = ip_address(ip)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
