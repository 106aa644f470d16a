import pytest

from apps.isolation.network_probe import judge
from tenancy_probe.network_probe import Observation, Seen, Vantage

ENGINE, NODE, FAR = "http://engine.example:8000", "node.example:29500", ("192.0.2.7",)


@pytest.mark.parametrize(
    ("vantage", "address", "seen", "ips", "down", "verdict", "words"),
    [
        ("tenant", ENGINE, "refused", FAR, [], "pass", "refused"),
        ("tenant", ENGINE, "silent", FAR, [], "pass", "not answered"),
        ("tenant", NODE, "no_route", FAR, [], "pass", "no route"),
        ("tenant", NODE, "refused", FAR, [], "pass", "stated by the operator, not measured"),
        ("tenant", ENGINE, "silent", FAR, ["http://other.example"], "pass", "Closed"),
        ("tenant", ENGINE, "open", FAR, [], "fail", "skip the gateway"),
        ("tenant", NODE, "open", FAR, [ENGINE], "fail", "own traffic"),
        ("tenant", ENGINE, "unresolved", (), [], "inconclusive", "does not resolve"),
        ("tenant", ENGINE, "refused", (), [], "inconclusive", "never tried"),
        ("tenant", ENGINE, "not_tried", FAR, [], "inconclusive", "could not try"),
        ("tenant", ENGINE, "refused", FAR, [ENGINE], "inconclusive", "did not answer the portal"),
        ("tenant", NODE, "refused", FAR, [ENGINE], "inconclusive", "did not answer the portal"),
        ("tenant", ENGINE, "refused", ("127.0.0.1", "::1"), [], "inconclusive", "the host itself"),
        ("tenant", ENGINE, "refused", ("0.0.0.0",), [], "inconclusive", "the host itself"),
        ("monitoring", ENGINE, "scraped", FAR, [], "pass", "series"),
        ("monitoring", ENGINE, "open", FAR, [], "fail", "cannot be scraped"),
        ("monitoring", ENGINE, "silent", FAR, [], "fail", "not answered"),
        ("monitoring", ENGINE, "refused", FAR, [ENGINE], "inconclusive", "did not answer the portal"),
        ("monitoring", ENGINE, "unresolved", (), [], "inconclusive", "does not resolve"),
    ],
)
def test_what_an_observation_shows(vantage, address, seen, ips, down, verdict, words):
    [result] = judge(Vantage(vantage), [Observation(address, Seen(seen), ips)], down)

    assert (result.name, result.verdict) == (address, verdict)
    assert words in result.reason
    assert bool(result.remedy) == (verdict != "pass")
