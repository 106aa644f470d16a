from collections.abc import Iterable
from functools import cached_property
from typing import Any

from django.http import HttpResponse
from django.utils import timezone
from django.utils.decorators import method_decorator

from apps.common.views import Page
from apps.usage import zones
from apps.usage.charts.assets import allow_plotly
from apps.usage.filters import UsageFilter
from apps.usage.periods import Period


@method_decorator(allow_plotly, name="dispatch")
class FilteredPage(Page):
    """A page of charts under usage/filters.html. Every time on it is in the viewer's zone."""

    filter_class: type[UsageFilter]
    periods = list(Period)

    @cached_property
    def filter(self) -> UsageFilter:
        form = self.filter_class(self.request.GET, zones.of_browser(self.request))
        form.offer("zone", as_labels(zones.names()), everything=f"Yours ({form.usual_zone})")
        return form

    def render_to_response(self, context: dict[str, Any], **options: Any) -> HttpResponse:
        valid = self.filter.is_valid()
        with timezone.override(self.filter.window.zone if valid else self.filter.usual_zone):
            return super().render_to_response(context, **options).render()  # type: ignore[attr-defined]


def as_labels(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names if name}
