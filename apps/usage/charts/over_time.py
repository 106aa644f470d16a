from dataclasses import dataclass
from datetime import datetime

from django.conf import settings
from django.utils import timezone

from apps.usage.charts.chart import Chart, Colour, Json, Mark, Series, Target, plain
from apps.usage.periods import Window


@dataclass(frozen=True, kw_only=True)
class TimeChart(Chart):
    """Each series has a value for each of the window's steps. Bars are stacked."""

    window: Window
    label_title: str = "Time"
    target: Target | None = None

    @property
    def labels(self) -> list[str]:
        return [self.window.label(step) for step in self.window.steps]

    @property
    def rows(self) -> list[tuple[str, list[str]]]:
        """The latest first."""
        return super().rows[::-1]

    @property
    def figure(self) -> Json:
        window, steps = self.window, self.window.steps
        times = [_wall_clock(step) for step in steps]
        # Marks are centred on their step's start.
        span = [_wall_clock(steps[0] - window.step / 2), _wall_clock(steps[-1] + window.step / 2)]
        traces = [
            series.trace(x=times, y=series.points, hovertemplate="%{hovertext}", **self._style(series))
            for series in self.drawn
        ]
        if self.target:
            traces.append(_target_trace(self.target, span))
        time_axis = {
            "title": {"text": f"{'Hour' if window.hourly else 'Day'} ({settings.TIME_ZONE})"},
            "type": "date",
            "range": span,
            "showgrid": False,
            "tickformat": "%H:%M\n%-d %b" if window.hourly else "%-d %b",
            "hoverformat": "%-d %b %Y, %H:%M" if window.hourly else "%-d %b %Y",
        }
        value_axis = self.value_axis(self.target)
        layout = {"xaxis": time_axis, "yaxis": value_axis, "barmode": "stack", "hovermode": "x unified"}
        return {"data": traces, "layout": layout}

    def _style(self, series: Series) -> Json:
        if series.mark is Mark.BAR:
            return {"type": "bar", "width": 0.75 * self.window.step.total_seconds() * 1000}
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


def _wall_clock(moment: datetime) -> str:
    """Plotly has no time zones."""
    return f"{moment.astimezone(timezone.get_default_timezone()):%Y-%m-%d %H:%M}"
