"""The charts of a tenant's Usage tab."""

from collections.abc import Callable
from decimal import Decimal
from itertools import accumulate

from django.conf import settings
from django.utils import timezone

from apps.common.templatetags.ui import money
from apps.usage.charts.chart import Colour, Mark, Number, Series, Target
from apps.usage.charts.over_time import TimeChart
from apps.usage.dashboard import Dashboard
from apps.usage.templatetags.usage import count, counted, milliseconds
from apps.usage.totals import Summary


def charts(board: Dashboard) -> list[TimeChart]:
    return [chart(board) for chart in (_ttft, _cost, _spend, _requests, _tokens)]


def _ttft(board: Dashboard) -> TimeChart:
    objective = board.tenant.ttft_objective_ms

    def percentile(percent: int, colour: Colour) -> Series:
        values = _each(board, lambda usage: usage.ttft.percentile(percent))
        return Series(f"p{percent}", values, milliseconds, Mark.LINE, colour)

    return TimeChart(
        id="ttft",
        title="Time to first token",
        note=f"{counted(board.total.ttft.samples, 'sample')}. Only streamed calls have a TTFT.",
        value_title="TTFT (ms)",
        window=board.window,
        series=[
            percentile(50, Colour.TEAL),
            percentile(95, Colour.BLUE),
            percentile(99, Colour.PURPLE),
            Series("Samples", _each(board, lambda usage: usage.ttft.samples or None), count, Mark.TABLE_ONLY),
        ],
        target=Target(f"p95 objective, {objective:,} ms", objective) if objective else None,
    )


def _cost(board: Dashboard) -> TimeChart:
    return TimeChart(
        id="cost",
        title="Cost",
        note=counted(board.total.requests, "request"),
        value_title=f"Cost ({settings.CURRENCY})",
        window=board.window,
        series=[
            Series("Cost", _each(board, lambda usage: usage.known_cost), money),
            Series("Requests", _each(board, lambda usage: usage.requests), count, Mark.TABLE_ONLY),
        ],
    )


def _spend(board: Dashboard) -> TimeChart:
    budget = board.spend.budget
    known = board.month_total.known_cost is not None
    running = accumulate(usage.cost if usage else Decimal(0) for usage in board.month_steps)
    spent = [
        amount if known and day <= board.now else None for day, amount in zip(board.month.steps, running, strict=True)
    ]
    month = f"{timezone.localtime(board.month.start):%B}"
    return TimeChart(
        id="spend",
        title=f"Spend against budget in {month}" if budget else f"Spend in {month}",
        note=counted(board.month_total.requests, "request"),
        value_title=f"Spent so far ({settings.CURRENCY})",
        window=board.month,
        series=[Series("Spent so far", spent, money, Mark.LINE)],
        target=Target(f"Budget, {money(budget)}", budget) if budget else None,
    )


def _requests(board: Dashboard) -> TimeChart:
    return TimeChart(
        id="requests",
        title="Requests",
        note=counted(board.total.calls, "call"),
        value_title="Calls",
        window=board.window,
        series=[
            Series("Answered", _each(board, lambda usage: usage.requests), count),
            Series("Refused", _each(board, lambda usage: usage.refused), count, colour=Colour.AMBER),
            Series("Failed", _each(board, lambda usage: usage.failed), count, colour=Colour.RED),
        ],
    )


def _tokens(board: Dashboard) -> TimeChart:
    def uncached(usage: Summary) -> int | None:
        return None if usage.known_input is None else usage.input_tokens - usage.cached_tokens

    return TimeChart(
        id="tokens",
        title="Tokens",
        note=counted(board.total.requests, "request"),
        value_title="Tokens",
        window=board.window,
        series=[
            Series("Uncached input", _each(board, uncached), count),
            Series("Cached input", _each(board, lambda usage: usage.known_cached), count, colour=Colour.TEAL),
            Series("Output", _each(board, lambda usage: usage.known_output), count, colour=Colour.PURPLE),
        ],
    )


def _each(board: Dashboard, figure: Callable[[Summary], Number | None]) -> list[Number | None]:
    return [figure(usage) if usage else None for usage in board.steps]
