"""The charts of a tenant's Usage tab."""

from django.conf import settings

from apps.common.templatetags.ui import money
from apps.usage.charts import usage
from apps.usage.charts.chart import Chart, Colour, Mark, Series, Target
from apps.usage.charts.columns import ColumnChart
from apps.usage.charts.over_time import TimeChart
from apps.usage.dashboard import Dashboard
from apps.usage.histogram import Histogram
from apps.usage.models import CacheUse
from apps.usage.spend import Spend
from apps.usage.templatetags.usage import count, counted, milliseconds

_CAUSE_COLOURS = (Colour.AMBER, Colour.RED, Colour.PURPLE, Colour.BLUE, Colour.TEAL)
_CACHE_COLOURS = {CacheUse.HIT: Colour.TEAL, CacheUse.MISS: Colour.AMBER, CacheUse.UNKNOWN: Colour.GREY}


def charts(board: Dashboard) -> list[Chart]:
    return [
        usage.ttft(board, board.tenant.ttft_objective_ms, board.events),
        *([_by_size(board), _by_cache(board)] if board.total.ttft.samples else []),
        usage.hit_ratio(board, board.events),
        usage.tokens_a_second(board),
        usage.requests(board),
        *([_causes(board)] if board.problems else []),
        usage.tokens(board),
        usage.cost(board),
        _spend(board.spend),
    ]


def _by_size(board: Dashboard) -> ColumnChart:
    times = list(board.by_size.values())
    return ColumnChart(
        id="by-size",
        title="TTFT by prompt size",
        note=counted(board.total.ttft.samples, "sample"),
        value_title="TTFT (ms)",
        label_title="Input tokens",
        names=[band.label for band in board.by_size],
        series=[
            *(
                Series(f"p{percent}", [each.percentile(percent) for each in times], milliseconds, colour=colour)
                for percent, colour in usage.PERCENTILES.items()
            ),
            Series("Samples", [each.samples for each in times], count, Mark.TABLE_ONLY),
        ],
    )


def _by_cache(board: Dashboard) -> ColumnChart:
    """Size by size, or a hit would look slow wherever it is the long prompts that are reused."""
    bands, series = list(board.by_size), []
    for cache, whole in sorted(board.by_cache.items()):
        cells = [whole, *(board.by_size_and_cache.get((band, cache), Histogram()) for band in bands)]
        series += [
            Series(f"{cache.label}, p50", [each.p50 for each in cells], milliseconds, colour=_CACHE_COLOURS[cache]),
            Series(f"{cache.label}, p95", [each.p95 for each in cells], milliseconds, Mark.TABLE_ONLY),
            Series(f"{cache.label}, samples", [each.samples for each in cells], count, Mark.TABLE_ONLY),
        ]
    return ColumnChart(
        id="by-cache",
        title="TTFT by cache hit",
        note=counted(board.total.ttft.samples, "sample"),
        value_title="TTFT (ms)",
        label_title="Input tokens",
        names=["All", *(band.label for band in bands)],
        series=series,
    )


def _causes(board: Dashboard) -> TimeChart:
    series = [
        Series(problem.code, problem.by_step(board.window), count, colour=colour)
        for problem, colour in zip(board.problems, _CAUSE_COLOURS, strict=False)
    ]
    if rest := [problem.by_step(board.window) for problem in board.problems[len(series) :]]:
        others = [sum(filter(None, step)) or None for step in zip(*rest, strict=True)]
        series.append(Series("Others", others, count, colour=Colour.GREY))
    return TimeChart(
        id="causes",
        title="Errors and throttling by cause",
        note=counted(sum(problem.calls for problem in board.problems), "call"),
        value_title="Calls",
        window=board.window,
        series=series,
    )


def _spend(spend: Spend) -> TimeChart:
    series = [Series("Spent so far", spend.so_far, money, Mark.LINE)]
    note = f"{counted(spend.total.requests, 'request')}, of every model and key."
    if spend.forecast:
        series.append(Series("Forecast", spend.expected, money, Mark.DOTTED, Colour.PURPLE))
        note += f" Forecast from the last {counted(spend.forecast.basis_days, 'day')}."
    return TimeChart(
        id="spend",
        title=f"Spend against budget in {spend.month:%B}" if spend.budget else f"Spend in {spend.month:%B}",
        note=note,
        value_title=f"Spent so far ({settings.CURRENCY})",
        window=spend.window,
        series=series,
        target=Target(f"Budget, {money(spend.budget)}", spend.budget) if spend.budget else None,
    )
