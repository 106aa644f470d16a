"""How usage figures are written, in templates, tables and charts alike."""

import re
from decimal import Decimal

from django import template
from django.utils.html import escape
from django.utils.safestring import SafeString

from apps.common.templatetags.ui import money

register = template.Library()

UNKNOWN = "Unknown"


@register.filter
def count(number: int | None) -> str:
    return UNKNOWN if number is None else f"{number:,}"


@register.filter
def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@register.filter
def cost(amount: Decimal | None) -> str:
    return UNKNOWN if amount is None else money(amount)


@register.filter
def milliseconds(time: float | None) -> str:
    if time is None:
        return "—"
    return f"{time:.1f} ms" if time < 10 else f"{time:,.0f} ms"


@register.filter
def ratio(percent: float | None) -> str:
    return "—" if percent is None else f"{percent:.1f}%"


@register.filter
def speed(tokens_a_second: float | None) -> str:
    if tokens_a_second is None:
        return "—"
    return f"{tokens_a_second:.2f}" if tokens_a_second < 10 else f"{tokens_a_second:,.0f}"


@register.filter
def percentage(percent: Decimal) -> str:
    """Rounded down, so that 100% is shown only once it is reached."""
    return "under 1%" if 0 < percent < 1 else f"{int(percent):,}%"


@register.filter
def with_code(message: str) -> SafeString:
    """Messages are written for the command line too, with names between backticks."""
    return SafeString(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(message)))
