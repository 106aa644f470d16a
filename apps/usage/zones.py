"""The time zone that a viewer reads charts in."""

from functools import cache
from urllib.parse import unquote
from zoneinfo import ZoneInfo, available_timezones

from django.http import HttpRequest
from django.utils import timezone

# static/js/charts.js sets it.
COOKIE = "tenancy_zone"


@cache
def names() -> list[str]:
    return sorted(available_timezones() - {"Factory", "localtime"})


def of_browser(request: HttpRequest) -> ZoneInfo:
    """The billing time zone, until the browser has named one that is known here."""
    name = unquote(request.COOKIES.get(COOKIE, ""))
    return ZoneInfo(name) if name and name in names() else timezone.get_default_timezone()
