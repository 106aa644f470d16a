from collections.abc import Callable

from apps.monitoring.engines import ComparedHour
from apps.monitoring.load import PoolLoad
from apps.usage.charts.base import Colour, Mark, Number, Series, TimeChart
from apps.usage.templatetags.usage import count, counted

_COLOURS = (Colour.BLUE, Colour.TEAL, Colour.AMBER, Colour.PURPLE)


def charts(load: PoolLoad) -> list[TimeChart]:
    note = counted(sum(each.engines.readings for each in load.hours), "reading")
    by_hour = {each.engines.hour: each for each in load.hours}

    def series(
        name: str,
        value: Callable[[ComparedHour], Number | None],
        show: Callable[..., str],
        colour: Colour = Colour.BLUE,
        mark: Mark = Mark.LINE,
    ) -> Series:
        values = [value(by_hour[step]) if step in by_hour else None for step in load.window.steps]
        return Series(name, values, show, mark, colour)

    def chart(name: str, title: str, value_title: str, *drawn: Series) -> TimeChart:
        return TimeChart(id=name, title=title, note=note, value_title=value_title, window=load.window, series=drawn)

    percent, mean = "{:.0f}%".format, "{:,.2f}".format
    against_logs = [
        series("Engines", lambda each: each.account.engine, count),
        series("Logs", lambda each: each.account.recorded, count, Colour.TEAL, Mark.BAR),
        series("Difference", lambda each: each.account.difference, count, mark=Mark.TABLE_ONLY),
        series("Allowance", lambda each: each.account.allowance, count, mark=Mark.TABLE_ONLY),
    ]
    if load.unexplained_tokens:
        against_logs.append(series("Unexplained", lambda each: each.account.unexplained, count, Colour.RED, Mark.BAR))
    return [
        _work(load),
        chart(
            "load",
            "Calls in hand",
            "Calls on an endpoint",
            series("Running, mean", lambda each: each.engines.running, mean),
            series("Waiting, mean", lambda each: each.engines.waiting, mean, Colour.AMBER),
            series("Waiting, peak", lambda each: each.engines.waiting_peak, count, mark=Mark.TABLE_ONLY),
            series("Restarts", lambda each: each.engines.restarts, count, mark=Mark.TABLE_ONLY),
        ),
        chart(
            "kv",
            "KV cache in use",
            "Per cent",
            series("Mean", lambda each: _in_percent(each.engines.kv_use), percent),
            series("Peak", lambda each: _in_percent(each.engines.kv_peak), percent, Colour.AMBER),
            series("Preemptions", lambda each: each.engines.preemptions, count, mark=Mark.TABLE_ONLY),
        ),
        chart("logs", "Engines against the logs", "Input tokens", *against_logs),
        chart(
            "hits",
            "Prefix cache hits",
            "Per cent of tokens",
            series("Hit ratio", lambda each: _in_percent(each.engines.hit_ratio), percent, Colour.TEAL),
        ),
    ]


def _work(load: PoolLoad) -> TimeChart:
    def work(*tenants: str) -> list[int]:
        hours = [load.activities[tenant] for tenant in tenants]
        return [sum(each[step].work for each in hours if step in each) for step in load.window.steps]

    busiest, rest = load.shares[: len(_COLOURS)], load.shares[len(_COLOURS) :]
    series = [
        Series(each.name, work(each.tenant), count, colour=colour)
        for each, colour in zip(busiest, _COLOURS, strict=False)
    ]
    if rest:
        others = work(*(each.tenant for each in rest))
        series.append(Series(counted(len(rest), "other"), others, count, colour=Colour.GREY))
    return TimeChart(
        id="work",
        title="Work by tenant",
        note=counted(sum(each.calls for each in load.shares), "call"),
        value_title="Tokens computed",
        window=load.window,
        series=series,
    )


def _in_percent(ratio: float | None) -> float | None:
    return None if ratio is None else 100.0 * ratio
