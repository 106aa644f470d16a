"""What a dashboard is asked to show. Pages and the API read it with these same forms."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo, available_timezones

from django import forms
from django.core.exceptions import ValidationError
from django.forms.utils import flatatt
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from apps.common.forms import DateInput
from apps.usage import clock
from apps.usage.periods import Period, Window
from apps.usage.selectors import Selection

# The time zone that a viewer reads charts in.


# static/js/charts.js sets it.
COOKIE = "tenancy_zone"


@cache
def zone_names() -> list[str]:
    return sorted(available_timezones() - {"Factory", "localtime"})


def browser_zone(request: HttpRequest) -> ZoneInfo:
    """The billing time zone, until the browser has named one that is known here."""
    name = unquote(request.COOKIES.get(COOKIE, ""))
    return ZoneInfo(name) if name and name in zone_names() else timezone.get_default_timezone()


class ZoneSelect(forms.Select):
    """Django renders a template for each option, which for 600 zones takes longer than the rest of the page."""

    def render(self, name: str, value: Any, attrs: dict[str, Any] | None = None, renderer: Any = None) -> SafeString:
        rows = ((zone, " selected" if zone == value else "", label) for zone, label in self.choices)
        options = format_html_join("", '<option value="{}"{}>{}</option>', rows)
        return format_html('<select name="{}"{}>{}</select>', name, flatatt(attrs or {}), options)


# Filters


LONGEST = timedelta(days=732)


class UsageFilter(forms.Form):
    default_period: Period

    period = forms.ChoiceField(
        choices=Period, required=False, widget=forms.HiddenInput, help_text="Not used if `from` is given."
    )
    to = forms.CharField(
        required=False,
        widget=DateInput,
        help_text="A date, included, or an ISO 8601 time, not included. By default now.",
    )
    model = forms.CharField(required=False, widget=forms.Select, help_text="A model's name.")
    zone = forms.CharField(
        label="Time zone",
        required=False,
        widget=ZoneSelect,
        help_text="Such as Europe/Berlin. By default billing's.",
    )

    def __init__(self, asked: Mapping[str, Any], usual_zone: ZoneInfo | None = None) -> None:
        super().__init__(asked, label_suffix="")
        self.usual_zone = usual_zone or timezone.get_default_timezone()
        # `from` cannot be an attribute's name.
        self.fields["from"] = forms.CharField(
            required=False, widget=DateInput, help_text="A date or an ISO 8601 time. Rounded up to a whole hour."
        )
        self.order_fields(["period", "from", "to", "model", "key", "pool", "zone"])

    def offer(self, name: str, labels: Mapping[str, str], everything: str = "All") -> None:
        """What was asked for stays in the list, so that the form never hides a filter that is in force."""
        asked = self.data.get(name, "")
        choices = {"": everything, **labels}
        choices.setdefault(asked, asked)
        self.fields[name].widget.choices = choices.items()

    def clean_zone(self) -> ZoneInfo:
        name = self.cleaned_data["zone"]
        if name and name not in zone_names():
            raise ValidationError("Name a time zone such as Europe/Berlin.")
        return ZoneInfo(name) if name else self.usual_zone

    def clean(self) -> None:
        if self.errors:
            return
        zone, now = self.cleaned_data["zone"], timezone.now()
        start, end = self._moment("from", zone), self._moment("to", zone)
        if start is None:
            if end:
                raise ValidationError({"from": "Give the period's start too."})
            self.chosen: Period | None = Period(self.cleaned_data["period"] or self.default_period)
            self.window = self.chosen.window(now, zone)
            return
        self.chosen, self.window = None, Window.between(start, end or now, zone)
        if self.window.start >= self.window.end:
            raise ValidationError({"from": "It must be at least an hour before the period's end."})
        if self.window.end - self.window.start > LONGEST:
            raise ValidationError({"from": "A period can be two years long at most."})

    def selection(self, tenant: str = "") -> Selection:
        return Selection(tenant, **{name: self.cleaned_data.get(name, "") for name in ("key", "model", "pool")})

    def _moment(self, name: str, zone: ZoneInfo) -> datetime | None:
        text = self.cleaned_data[name]
        try:
            return clock.parse_moment(text, end_of_day=name == "to", zone=zone) if text else None
        except ValidationError as error:
            raise ValidationError({name: error}) from None


class TenantFilter(UsageFilter):
    default_period = Period.THIS_MONTH

    key = forms.CharField(required=False, widget=forms.Select, help_text="A key's id.")


class FleetFilter(UsageFilter):
    default_period = Period.THIRTY_DAYS

    pool = forms.CharField(required=False, widget=forms.Select, help_text="A pool's short name.")
