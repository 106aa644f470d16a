from collections.abc import Sequence
from dataclasses import dataclass

from apps.usage.charts.chart import Chart, Json, plain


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
