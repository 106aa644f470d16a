"""How a statement's figures are written, on pages and in PDFs alike."""

from datetime import date
from decimal import Decimal

from django import template

from apps.chargeback.money import written
from apps.chargeback.selectors import may_read

register = template.Library()

register.filter("reads_statements_of", may_read)


@register.filter
def in_currency(amount: Decimal | None, currency: str) -> str:
    return "—" if amount is None else written(amount, currency)


@register.filter
def figure(amount: Decimal) -> str:
    """With the places that it has."""
    return f"{amount:,f}"


@register.filter
def quantity(number: Decimal) -> str:
    return f"{Decimal(number).normalize():,f}"


@register.filter
def day_span(first: date, last: date) -> str:
    """Within one month."""
    return f"{last:%-d %b}" if first == last else f"{first.day} to {last:%-d %b}"
