"""Charts over time that a tenant's page and the fleet's both have."""

from collections.abc import Callable, Sequence

from django.conf import settings

from apps.common.templatetags.ui import money
from apps.usage.charts.chart import Colour, Mark, Number, Series, Target
from apps.usage.charts.over_time import TimeChart
from apps.usage.dashboard import Board
from apps.usage.events import Event
from apps.usage.templatetags.usage import count, counted, milliseconds, ratio, speed
from apps.usage.totals import Summary

PERCENTILES = {50: Colour.TEAL, 95: Colour.BLUE, 99: Colour.PURPLE}


def ttft(board: Board, objective: int | None = None, events: Sequence[Event] = ()) -> TimeChart:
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
            *(percentile(percent, colour) for percent, colour in PERCENTILES.items()),
            Series("Samples", _each(board, lambda usage: usage.ttft.samples or None), count, Mark.TABLE_ONLY),
        ],
        target=Target(f"p95 objective, {objective:,} ms", objective) if objective else None,
        events=events,
    )


def hit_ratio(board: Board, events: Sequence[Event] = ()) -> TimeChart:
    return TimeChart(
        id="hits",
        title="Cache hit ratio",
        note=counted(board.total.cacheable_tokens, "input token"),
        value_title="Input from the cache (%)",
        window=board.window,
        series=[Series("Hit ratio", _each(board, lambda usage: usage.hit_ratio), ratio, Mark.LINE, Colour.TEAL)],
        events=events,
    )


def tokens_a_second(board: Board) -> TimeChart:
    window = board.window
    seconds = [(min(window.after(step), window.end, board.now) - step).total_seconds() for step in window.steps]
    together = [
        usage.output_tokens / length if usage and usage.known_output is not None and length > 0 else None
        for usage, length in zip(board.steps, seconds, strict=True)
    ]
    return TimeChart(
        id="speed",
        title="Tokens a second",
        note=counted(board.total.streamed_tokens, "streamed token"),
        value_title="Output tokens a second",
        window=window,
        series=[
            Series("One streamed answer", _each(board, lambda usage: usage.tokens_a_second), speed, Mark.LINE),
            Series(f"All calls, over the {window.step_name}", together, speed, Mark.LINE, Colour.PURPLE),
        ],
    )


def cost(board: Board) -> TimeChart:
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


def requests(board: Board) -> TimeChart:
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


def tokens(board: Board) -> TimeChart:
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


def _each(board: Board, figure: Callable[[Summary], Number | None]) -> list[Number | None]:
    return [figure(usage) if usage else None for usage in board.steps]
