"""The times of a run's arms. Only like is compared with like: one model, and prompts of one length."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from apps.isolation.measurements import Measurement
from apps.isolation.models import PoolRun
from apps.usage.charts.base import Chart, Colour, Json, Mark, Series, plain
from tenancy_probe.samples import Arm, Sample, Step
from tenancy_probe.verdict import Verdict

FRESH, REPEAT = "A fresh prompt", "Its own repeat"
_OF_ARM = {
    Arm.OTHER_TENANT: "Another tenant",
    Arm.DECOY_SALT: "The client's salt",
    Arm.NULL_SALT: "The client's salt",
    Arm.LOST_SALT: "No salt, direct",
}
COLOURS = {FRESH: Colour.GREY, REPEAT: Colour.TEAL} | dict.fromkeys(_OF_ARM.values(), Colour.BLUE)
# Beyond this many in an arm, only the outliers are drawn as points.
MOST_POINTS = 200
FEWEST_SAMPLES = 10


@dataclass(frozen=True)
class Distribution:
    model: str
    words: int
    arm: str
    samples: Sequence[Sample]

    @property
    def ms(self) -> list[float]:
        return [sample.ms for sample in self.samples]

    @property
    def median(self) -> float:
        return statistics.median(self.ms)

    @property
    def hits(self) -> int | None:
        counted = [sample.hit for sample in self.samples if sample.hit is not None]
        return sum(counted) if counted else None


def distributions(measurements: Sequence[Measurement]) -> list[Distribution]:
    """Of the calls through the gateway, or if the run made none, of those straight to the engines."""
    grouped: dict[tuple[str, int, str], list[Sample]] = defaultdict(list)
    for measurement in [each for each in measurements if not each.direct] or measurements:
        for sample in measurement.samples:
            # A route with no counts does other work for each token, so it is left out beside one that has them.
            if not sample.refusal and not _is_crossing(measurement):
                grouped[measurement.model, sample.prompt_words, _arm_of(sample)].append(sample)
    sizes = Counter(key[:2] for key, samples in grouped.items() for _ in samples)
    # The few long probes make no distribution.
    kept = [key for key in grouped if sizes[key[:2]] >= min(FEWEST_SAMPLES, max(sizes.values()))]
    order = sorted(kept, key=lambda key: (key[0], key[1], list(COLOURS).index(key[2])))
    return [Distribution(*key, grouped[key]) for key in order]


def _is_crossing(measurement: Measurement) -> bool:
    return any(sample.route != measurement.route for sample in measurement.samples[:2])


def _arm_of(sample: Sample) -> str:
    if sample.step is Step.TRY:
        return _OF_ARM[sample.arm]
    return FRESH if sample.step in (Step.COLD, Step.BASELINE) else REPEAT


@dataclass(frozen=True, kw_only=True)
class ArmsChart(Chart):
    """A box for each arm, with its samples."""

    arms: Sequence[Distribution]

    @property
    def labels(self) -> Sequence[str]:
        return [each.arm for each in self.arms]

    @property
    def figure(self) -> Json:
        style = {"type": "box", "orientation": "h", "jitter": 0.6, "pointpos": 0, "marker": {"size": 4}}
        boxes = [
            style
            | {"name": plain(each.arm), "x": each.ms, "meta": COLOURS[each.arm], "hoverinfo": "x"}
            | {"boxpoints": "all" if len(each.samples) <= MOST_POINTS else "outliers"}
            for each in self.arms
        ]
        times = {"title": {"text": self.value_title}, "rangemode": "tozero"}
        arms = {"title": {"text": self.label_title}, "autorange": "reversed"}
        return {"data": boxes, "layout": {"xaxis": times, "yaxis": arms, "height": 80 + 40 * len(boxes)}}


def charts(found: Iterable[Distribution]) -> list[ArmsChart]:
    alike: dict[tuple[str, int], list[Distribution]] = defaultdict(list)
    for each in found:
        alike[each.model, each.words].append(each)
    return [_chart(f"arms-{number}", arms) for number, arms in enumerate(alike.values())]


def _chart(name: str, arms: Sequence[Distribution]) -> ArmsChart:
    count, tenths = "{:,}".format, "{:,.1f}".format
    return ArmsChart(
        id=name,
        title=f"TTFT of {arms[0].model}",
        note=f"{sum(len(each.samples) for each in arms):,} requests of {arms[0].words:,} words",
        value_title="Time to the one output token, ms",
        label_title="Arm",
        arms=arms,
        series=[
            Series("Requests", [len(each.samples) for each in arms], count, Mark.TABLE_ONLY),
            Series("Cache hits", [each.hits for each in arms], count, Mark.TABLE_ONLY),
            Series("Fastest, ms", [min(each.ms) for each in arms], tenths, Mark.TABLE_ONLY),
            Series("Median, ms", [each.median for each in arms], tenths, Mark.TABLE_ONLY),
            Series("Slowest, ms", [max(each.ms) for each in arms], tenths, Mark.TABLE_ONLY),
        ],
    )


def leak_rate_bound(run: PoolRun) -> float | None:
    """The loosest bound among the routes that have counts. Only a run that passed has one."""
    if run.verdict != Verdict.PASS:
        return None
    counted = [each for each in run.measured if each.matrix is None and _has_counts(each)]
    bounds = [each.leak_rate_bound for each in counted]
    return None if None in bounds else max(filter(None, bounds), default=None)


def _has_counts(measurement: Measurement) -> bool:
    return any(sample.hit is not None for sample in measurement.samples) and not _is_crossing(measurement)
