"""Where a pool stands on its probes and declarations, and what that means for its verdict and its gate."""

from collections.abc import Iterable
from dataclasses import dataclass

from apps.catalog.models import DataClass, Pool
from apps.isolation.models import VANTAGES, Declaration, NetworkProbe, Topic
from tenancy_probe.verdict import CheckResult, Verdict


@dataclass(frozen=True)
class PoolEvidence:
    """The probe that counts for one vantage. Only a pass clears a fail: neither age nor a blind probe does."""

    vantage: str
    probe: NetworkProbe | None

    @property
    def name(self) -> str:
        return f"network, from {self.source}"

    @property
    def source(self) -> str:
        return VANTAGES[self.vantage]

    @property
    def failed(self) -> bool:
        return self.probe is not None and self.probe.verdict == Verdict.FAIL

    @property
    def state(self) -> str:
        if self.probe is None:
            return "not checked"
        return "out of date" if self.probe.verdict == Verdict.PASS and self.gap else self.probe.verdict

    @property
    def gap(self) -> str:
        """Why there is no current pass, or empty."""
        if self.probe is None:
            return "No probe has been run."
        if self.probe.verdict != Verdict.PASS:
            return f"{self.probe.worst.name}: {self.probe.worst.reason}"
        reason = self.probe.why_out_of_date
        return f"The last pass is out of date. {reason}" if reason else ""


def standing_of(pool: Pool, vantage: str) -> PoolEvidence:
    probes = pool.network_probes.filter(vantage=vantage).select_related("run_by")
    return PoolEvidence(vantage, probes.exclude(verdict=Verdict.INCONCLUSIVE).first() or probes.first())


def standings(pool: Pool) -> list[PoolEvidence]:
    return [standing_of(pool, vantage) for vantage in VANTAGES]


def results_for(pool: Pool, data_classes: Iterable[DataClass]) -> list[CheckResult]:
    """Only what bears on the verdict: a failed probe, and a demanded one that is missing or out of date.

    The second is inconclusive, since no exposure was seen and nobody should be suspended for it. It must not be
    accepted in place of a pass, so the gate and the acceptance ask `unmet_demand` as well.
    """
    demanding = " and ".join(sorted({each.name for each in data_classes if each.needs_network_probe}))
    results = []
    for standing in standings(pool):
        if standing.probe and standing.failed:
            results.append(CheckResult(standing.name, Verdict.FAIL, standing.gap, standing.probe.worst.remedy))
        elif demanding and standing.gap:
            reason = f"{demanding} data needs a network probe from {standing.source}. {standing.gap}"
            remedy = "An operator runs one from the pool's Network page."
            results.append(CheckResult(standing.name, Verdict.INCONCLUSIVE, reason, remedy))
    return results


def unmet_demand(pool: Pool, data_class: DataClass) -> str:
    """Why no grant of this class may go live on the pool, whatever security accepts. Empty if one may."""
    if not data_class.needs_network_probe:
        return ""
    # With no address in it, since an owner reads this.
    missing = " and from ".join(standing.source for standing in standings(pool) if standing.gap)
    return missing and (
        f"{data_class} data goes live on {pool} only after a network probe has passed from {missing}. "
        "An operator runs it from the pool's Network page, and provisioning then goes on by itself."
    )


@dataclass(frozen=True)
class Declared:
    """The latest word on one topic."""

    topic: Topic
    wording: str
    declaration: Declaration | None

    @property
    def state(self) -> str:
        return self.declaration.state if self.declaration else "not stated"


def declared(pool: Pool) -> list[Declared]:
    newest_first = pool.declarations.select_related("signed_by", "withdrawn_by").order_by("topic", "-pk")
    latest = {declaration.topic: declaration for declaration in newest_first.distinct("topic")}
    return [Declared(topic, topic.wording(pool), latest.get(topic)) for topic in Topic if topic.applies_to(pool)]
