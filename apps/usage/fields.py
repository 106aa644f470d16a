from typing import Any

from django.db import models

from apps.usage.histogram import Histogram


class HistogramField(models.Field):
    """A histogram's `counts`, stored packed."""

    def db_type(self, connection: Any) -> str:
        return "bytea"

    def from_db_value(self, value: bytes | None, expression: Any, connection: Any) -> dict[int, int]:
        return Histogram.unpack(value or b"").counts

    def get_prep_value(self, value: dict[int, int]) -> bytes:
        return Histogram(dict(value)).pack()


class Merged(models.Aggregate):
    """The histograms of a group of rows, as one."""

    template = "string_agg(%(expressions)s, '')"
    output_field = HistogramField()
