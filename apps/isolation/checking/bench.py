"""What the stages of a cache check work with, and where they leave what they find."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from apps.catalog.models import Endpoint
from apps.isolation.checking.callers import Seat
from apps.isolation.measurements import Measurement
from apps.isolation.results import Area, Result, placed
from apps.salts.models import CANARY
from tenancy_probe.caller import Caller
from tenancy_probe.prompts import BEYOND_CHANCE, TEMPLATE_ALLOWANCE
from tenancy_probe.routes import COUNTED_ROUTES
from tenancy_probe.samples import Sample
from tenancy_probe.verdict import CheckResult, Doubt

# For the end of a chat template, which follows the random words and is never cached.
SPARE_WORDS = 16
# Where there never are counts, a cache that is off shows as times that do not differ.
_SIGNS_WITHOUT_COUNTS = {Doubt.CACHING_OFF, Doubt.NO_COUNTS, Doubt.TIMING_NO_GAP}


@dataclass(frozen=True)
class Bench:
    """One model of one replica. The results and measurements are those of the whole run."""

    endpoint: Endpoint
    model: str
    callers: Mapping[Seat, Caller]
    engine: Caller
    results: list[Result]
    measurements: list[Measurement]
    progress: Callable[[], object]

    def sizes(self, *, short: bool = True) -> dict[str, Any]:
        """A count shows a hit on a single block, so a short probe is given room for little more."""
        facts = self.endpoint.engine
        rooms = [each.max_model_len for each in facts.models if each.name == self.model and each.max_model_len]
        if short and facts.block_size:
            rooms.append(facts.block_size + BEYOND_CHANCE + SPARE_WORDS + TEMPLATE_ALLOWANCE)
        return {"block_size": facts.block_size, "max_model_len": min(rooms, default=None)}

    def options(self, *, short: bool = True) -> dict[str, Any]:
        return {"model": self.model, "engine": self.engine, "progress": self.progress, **self.sizes(short=short)}

    def saving_ms(self, route: str) -> float | None:
        """What a hit has saved here so far, or None if no count has shown both a hit and a miss."""
        here = [each for each in self.measurements if (each.endpoint, each.model) == (self.endpoint.url, self.model)]
        samples = [sample for each in here for sample in each.samples if sample.route == route]
        misses, hits = ([each.ms for each in samples if each.hit is hit] for hit in (False, True))
        # Noise only ever adds time.
        return min(misses) - min(hits) if misses and hits else None

    def found(self, result: CheckResult, route: str, seats: Sequence[Seat] = ()) -> None:
        """With no tenant among `seats`, it concerns them all."""
        signs = {Doubt.CACHING_OFF} if route in COUNTED_ROUTES else _SIGNS_WITHOUT_COUNTS
        blind = self.endpoint.engine.prefix_caching is False and bool(result.doubts) and set(result.doubts) <= signs
        tenants = sorted({seat.party.name for seat in seats} - {CANARY})
        where = {"model": self.model, "endpoint": self.endpoint.url, "route": route}
        self.results.extend(placed(Area.CACHE, [result], tenants=tenants, caching_off=blind, **where))

    def keep(self, route: str, samples: list[Sample], **more: Any) -> None:
        self.measurements.append(Measurement(self.endpoint.url, self.model, route, samples, **more))
