"""A chart is described once, and gives both its Plotly figure and its table. usage/chart.html shows them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum, auto
from html import escape
from typing import Any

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
