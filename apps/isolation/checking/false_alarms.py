"""One false-alarm rate for timing across a whole run, whatever its replicas, models, routes and tenants."""

from collections.abc import Iterable

import msgspec

from apps.isolation.measurements import Measurement
from tenancy_probe.cache import CacheReport
from tenancy_probe.judgement import judge, leak_rate_bound
from tenancy_probe.samples import rounds_of
from tenancy_probe.timing import Timing, judge_times


def within_the_runs_rate(report: CacheReport, earlier: Iterable[Measurement]) -> CacheReport:
    """A run cannot know how many stages it will time. So the k-th takes 1/(k(k+1)) of the rate, which sums to 1."""
    if not (tests := _tests(report.timings)):
        return report
    k = 1 + sum(_tests(each.timings) > 0 for each in earlier)
    timings = [judge_times(each.route, each.arm, each.times, tests=tests * k * (k + 1)) for each in report.timings]
    rounds = rounds_of(report.samples)
    return msgspec.structs.replace(
        report, results=judge(rounds, timings), leak_rate_bound=leak_rate_bound(rounds, timings), timings=timings
    )


def _tests(timings: Iterable[Timing]) -> int:
    return sum(each.p_value is not None for each in timings)
