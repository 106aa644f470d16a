"""What the stages of a cache check work with, and where they leave what they find."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from apps.catalog.models import Endpoint, Part
from apps.isolation.checking.callers import Seat
from apps.isolation.measurements import Measurement
from apps.isolation.results import Area, Result, placed
from apps.salts.models import CANARY
from tenancy_probe.caller import Caller
from tenancy_probe.matrix import APART
from tenancy_probe.routes import COUNTED_ROUTES
from tenancy_probe.samples import Sample
from tenancy_probe.shape import CacheShape
from tenancy_probe.verdict import CheckResult, Doubt, Verdict

# Where there never are counts, a cache that is off shows as times that do not differ.
_SIGNS_WITHOUT_COUNTS = {Doubt.CACHING_OFF, Doubt.NO_COUNTS, Doubt.TIMING_NO_GAP}


def cache_result(result: CheckResult, endpoint: Endpoint, model: str, route: str, **more: object) -> Result:
    signs = {Doubt.CACHING_OFF} if route in COUNTED_ROUTES else _SIGNS_WITHOUT_COUNTS
    blind = endpoint.engine.prefix_caching is False and bool(result.doubts) and set(result.doubts) <= signs
    return placed(Area.CACHE, [result], model=model, endpoint=endpoint.url, route=route, caching_off=blind, **more)[0]


@dataclass(frozen=True)
class Bench:
    """One model, through the gateway, on an endpoint whose engine has been checked. The measurements are the run's."""

    endpoint: Endpoint
    model: str
    shape: CacheShape
    callers: Mapping[Seat, Caller]
    engine: Caller
    results: list[Result]
    measurements: list[Measurement]
    progress: Callable[[], object]
    # Called with each fail, and before that with a leak's first sign, since finishing a stage may take minutes.
    contain: Callable[[Result], object]
    suspect: Callable[[Result], object]

    @property
    def options(self) -> dict[str, Any]:
        return {"model": self.model, "shape": self.shape, "engine": self.engine, "progress": self.progress}

    def placed(self, result: CheckResult, route: str, seats: Sequence[Seat]) -> Result:
        """With no tenant among `seats`, it concerns them all."""
        tenants = sorted({seat.party.name for seat in seats} - {CANARY})
        return cache_result(result, self.endpoint, self.model, route, tenants=tenants, part=Part.GATEWAY)

    def saw_leak(self, finder: str, route: str, seats: Sequence[Seat]) -> None:
        reason, remedy = f"A request as {finder} found a prompt that it must not.", "Read the run, once it has ended."
        self.suspect(self.placed(CheckResult(APART, Verdict.FAIL, reason, remedy), route, seats))

    def found(self, result: CheckResult, route: str, seats: Sequence[Seat] = ()) -> None:
        self.results.append(self.placed(result, route, seats))
        if result.verdict is Verdict.FAIL:
            self.contain(self.results[-1])

    def keep(self, route: str, samples: list[Sample], **more: Any) -> None:
        self.measurements.append(Measurement(self.endpoint.url, self.model, route, samples, **more))
