"""One false-alarm rate for timing across a run's checks of tenants, whatever their models and routes."""

from collections.abc import Iterable

from apps.isolation.measurements import Measurement
from tenancy_probe.cache import CacheReport, report_of
from tenancy_probe.samples import rounds_of
from tenancy_probe.shape import CacheShape
from tenancy_probe.timing import Timing


def within_the_runs_rate(report: CacheReport, shape: CacheShape, earlier: Iterable[Measurement]) -> CacheReport:
    """A run cannot know how many stages it will time. So the k-th takes 1/(k(k+1)) of the rate, which sums to 1."""
    if not _tests(report.timings):
        return report
    k = 1 + sum(_tests(each.timings) > 0 for each in earlier)
    rounds = rounds_of(report.samples)
    return report_of(rounds, report.samples, report.trials, shape, checks=k * (k + 1))


def _tests(timings: Iterable[Timing]) -> int:
    return sum(each.p_value is not None for each in timings)
