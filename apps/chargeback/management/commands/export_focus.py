from typing import Any

from apps.chargeback.exports.files import focus_file
from apps.chargeback.management.base import MonthCommand


class Command(MonthCommand):
    help = "Write a month's charges to standard output as FOCUS 1.2 CSV."

    def handle(self, *args: Any, **options: Any) -> None:
        self.stdout.write(focus_file(self.book(options)).content.decode(), ending="")
