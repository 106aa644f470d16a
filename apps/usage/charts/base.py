"""The kinds of chart. Each is described once, and gives both its Plotly figure and its table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import StrEnum, auto
from html import escape
from typing import Any

from django.utils.text import Truncator

from apps.usage.dashboard import PlatformEvent
from apps.usage.periods import Window

# A chart is described once, and gives both its Plotly figure and its table. usage/chart.html shows them.


Number = int | float | Decimal
Json = dict[str, Any]

MISSING = "—"


class Colour(StrEnum):
    """static/css/charts.css has a light and a dark value for each."""

    BLUE = auto()
    TEAL = auto()
    AMBER = auto()
    PURPLE = auto()
    RED = auto()
    GREY = auto()


class Mark(StrEnum):
    BAR = auto()
    LINE = auto()
    # For what is expected, and has not happened.
    DOTTED = auto()
    # Figures that explain the others, and are not drawn.
    TABLE_ONLY = auto()


@dataclass(frozen=True)
class Series:
    name: str
    # None is drawn as a gap, never as zero.
    values: Sequence[Number | None]
    show: Callable[[Any], str]
    mark: Mark = Mark.BAR
    colour: Colour = Colour.BLUE

    @property
    def texts(self) -> list[str]:
        return [MISSING if value is None else self.show(value) for value in self.values]

    @property
    def points(self) -> list[float | None]:
        return [None if value is None else float(value) for value in self.values]

    def trace(self, **more: Any) -> Json:
        return {"name": plain(self.name), "meta": self.colour, "hovertext": self.texts, **more}


@dataclass(frozen=True)
class Target:
    """A level to stay under, drawn across the chart."""

    name: str
    value: Number


@dataclass(frozen=True, kw_only=True)
class Chart:
    id: str
    title: str
    # How many samples are behind it.
    note: str
    value_title: str
    label_title: str
    series: Sequence[Series]

    @property
    def labels(self) -> Sequence[str]:
        raise NotImplementedError

    @property
    def figure(self) -> Json:
        raise NotImplementedError

    @property
    def rows(self) -> list[tuple[str, list[str]]]:
        columns = [series.texts for series in self.series]
        return [
            (label, [column[row] for column in columns])
            for row, label in enumerate(self.labels)
            if any(series.values[row] is not None for series in self.series)
        ]

    @property
    def drawn(self) -> list[Series]:
        return [series for series in self.series if series.mark is not Mark.TABLE_ONLY]

    def value_axis(self, target: Target | None = None) -> Json:
        axis = {"title": {"text": plain(self.value_title)}, "rangemode": "tozero", "separatethousands": True}
        values = [value for series in self.drawn for value in series.values if value is not None]
        if target:
            values.append(target.value)
        if not any(values):
            return axis | {"range": [0, 1], "dtick": 1}
        if isinstance(values[0], Decimal):
            # Plotly would write a fraction of a cent as 20µ.
            return axis | {"exponentformat": "none"}
        if isinstance(values[0], int) and max(values) < 5:
            # There is no such thing as half a request.
            return axis | {"dtick": 1}
        return axis


def plain(text: str) -> str:
    """Plotly reads labels as HTML, links included."""
    return escape(text, quote=False)


# Over time


@dataclass(frozen=True, kw_only=True)
class TimeChart(Chart):
    """Each series has a value for each of the window's steps. Bars are stacked."""

    window: Window
    label_title: str = "Time"
    target: Target | None = None
    events: Sequence[PlatformEvent] = ()

    @property
    def labels(self) -> list[str]:
        return [self.window.label(step) for step in self.window.steps]

    @property
    def rows(self) -> list[tuple[str, list[str]]]:
        """The latest first."""
        return super().rows[::-1]

    @property
    def event_kinds(self) -> list[str]:
        return sorted({event.kind for event in self.events})

    @property
    def figure(self) -> Json:
        window, steps = self.window, self.window.steps
        times = [self._place(step) for step in steps]
        # Marks are centred on their step's start.
        span = [self._place(steps[0], -0.5), self._place(steps[-1], 0.5)]
        traces = [
            series.trace(x=times, y=series.points, hovertemplate="%{hovertext}", **self._style(series))
            for series in self.drawn
        ]
        if self.target:
            traces.append(_target_trace(self.target, span))
        time_axis = {
            "title": {"text": f"{window.step_name.title()} ({window.zone})"},
            "type": "date",
            "range": span,
            "showgrid": False,
            "tickformat": "%H:%M\n%-d %b" if window.hourly else "%-d %b",
            "hoverformat": "%-d %b %Y, %H:%M" if window.hourly else "%-d %b %Y",
        }
        value_axis = self.value_axis(self.target)
        layout = {"xaxis": time_axis, "yaxis": value_axis, "barmode": "stack", "hovermode": "x unified"}
        return {"data": traces, "layout": layout | {"shapes": [self._event_line(event) for event in self.events]}}

    def _place(self, step: datetime, steps_later: float = 0) -> str:
        """Plotly has no time zones."""
        local = step.astimezone(self.window.zone)
        start = local if self.window.hourly else local.replace(hour=0, minute=0)
        return f"{start + self.window.step * steps_later:%Y-%m-%d %H:%M}"

    def _event_line(self, event: PlatformEvent) -> Json:
        """Within the width of the step that it fell in."""
        step = self.window.steps[self.window.index(event.time)]
        place = self._place(step, (event.time - step) / self.window.step - 0.5)
        line = {"dash": "dot", "width": 1.5}
        return {
            "type": "line",
            "name": event.kind,
            "x0": place,
            "x1": place,
            "yref": "paper",
            "y0": 0,
            "y1": 1,
            "line": line,
        }

    def _style(self, series: Series) -> Json:
        if series.mark is Mark.BAR:
            return {"type": "bar", "width": 0.75 * self.window.step.total_seconds() * 1000}
        if series.mark is Mark.DOTTED:
            return {"type": "scatter", "mode": "lines+markers", "marker": {"size": 3}, "line": {"dash": "dot"}}
        # A line through one point is invisible, so a first call needs its marker.
        few = sum(value is not None for value in series.values) < 4
        marker = {"size": 10 if few else 4}
        return {"type": "scatter", "mode": "lines+markers", "marker": marker, "cliponaxis": False}


def _target_trace(target: Target, span: list[str]) -> Json:
    return {
        "type": "scatter",
        "name": plain(target.name),
        "meta": Colour.GREY,
        "x": span,
        "y": [float(target.value)] * 2,
        "mode": "lines",
        "line": {"dash": "dash", "width": 1.5},
        "hoverinfo": "skip",
    }


# Columns


@dataclass(frozen=True, kw_only=True)
class ColumnChart(Chart):
    """For each of a few names, the series' bars side by side."""

    names: Sequence[str]

    @property
    def labels(self) -> Sequence[str]:
        return self.names

    @property
    def figure(self) -> Json:
        # In two lines, to fit on a phone.
        names = ["<br>".join(plain(name).rsplit(" ", 1)) for name in self.names]
        name_axis = {"title": {"text": plain(self.label_title)}, "type": "category", "showgrid": False}
        return {
            "data": [
                each.trace(type="bar", x=names, y=each.points, hovertemplate="%{hovertext}") for each in self.drawn
            ],
            "layout": {"xaxis": name_axis, "yaxis": self.value_axis(), "bargap": 0.35, "hovermode": "x unified"},
        }


# Ranking


_LONGEST_TICK = 22


@dataclass(frozen=True, kw_only=True)
class RankingChart(Chart):
    """A bar for each name, the first on top."""

    names: Sequence[str]
    # It grows with its names.
    own_height = True

    @property
    def labels(self) -> Sequence[str]:
        return self.names

    @property
    def figure(self) -> Json:
        # By position, because two names may be the same.
        places = list(range(len(self.names)))
        names = [plain(name) for name in self.names]
        bars = {"type": "bar", "orientation": "h", "y": places, "customdata": names, "width": 0.65}
        hover = "%{customdata}: %{hovertext}<extra></extra>"
        name_axis = {
            "title": {"text": plain(self.label_title)},
            "tickvals": places,
            "ticktext": [plain(Truncator(name).chars(_LONGEST_TICK)) for name in self.names],
            "range": [len(places) - 0.5, -0.5],
            "showgrid": False,
        }
        return {
            "data": [series.trace(x=series.points, hovertemplate=hover, **bars) for series in self.drawn],
            "layout": {
                "xaxis": self.value_axis(),
                "yaxis": name_axis,
                "height": 80 + 26 * max(len(places), 2),
            },
        }
