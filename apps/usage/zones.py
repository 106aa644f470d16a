"""The time zone that a viewer reads charts in."""

from functools import cache
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo, available_timezones

from django import forms
from django.forms.utils import flatatt
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

# static/js/charts.js sets it.
COOKIE = "tenancy_zone"


@cache
def names() -> list[str]:
    return sorted(available_timezones() - {"Factory", "localtime"})


def of_browser(request: HttpRequest) -> ZoneInfo:
    """The billing time zone, until the browser has named one that is known here."""
    name = unquote(request.COOKIES.get(COOKIE, ""))
    return ZoneInfo(name) if name and name in names() else timezone.get_default_timezone()


class ZoneSelect(forms.Select):
    """Django renders a template for each option, which for 600 zones takes longer than the rest of the page."""

    def render(self, name: str, value: Any, attrs: dict[str, Any] | None = None, renderer: Any = None) -> SafeString:
        rows = ((zone, " selected" if zone == value else "", label) for zone, label in self.choices)
        options = format_html_join("", '<option value="{}"{}>{}</option>', rows)
        return format_html('<select name="{}"{}>{}</select>', name, flatatt(attrs or {}), options)
