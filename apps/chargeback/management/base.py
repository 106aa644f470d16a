from argparse import ArgumentTypeError
from datetime import date
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandParser

from apps.chargeback.books import Book, why_not_billed
from apps.chargeback.drafts import book_of
from apps.chargeback.models import Month
from apps.usage import clock


def _month(text: str) -> date:
    try:
        return clock.parse_month(text)
    except ValidationError as error:
        raise ArgumentTypeError(error.messages[0]) from error


class MonthCommand(BaseCommand):
    """A month that is still open gives its estimate."""

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--month", type=_month, metavar="YYYY-MM", help="by default this month")

    def book(self, options: dict[str, Any]) -> Book:
        month = Month.objects.of(options["month"] or clock.today())
        if not month.issued:
            note = why_not_billed(month) or f"{month} is not issued, so these figures may still change."
            self.stderr.write(note, style_func=str)
        return book_of(month)
