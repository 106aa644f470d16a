from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from apps.usage.charts.chart import Chart, Colour, Json, Mark, Series, Target, plain
from apps.usage.events import Event
from apps.usage.periods import Window


@dataclass(frozen=True, kw_only=True)
class TimeChart(Chart):
    """Each series has a value for each of the window's steps. Bars are stacked."""

    window: Window
    label_title: str = "Time"
    target: Target | None = None
    events: Sequence[Event] = ()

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

    def _event_line(self, event: Event) -> Json:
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
