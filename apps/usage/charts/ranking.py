from collections.abc import Sequence
from dataclasses import dataclass

from django.utils.text import Truncator

from apps.usage.charts.chart import Chart, Json, plain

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
