from datetime import date
from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

EARLIEST = date(2020, 1, 1)
# A slip in the year would otherwise bring centuries of months to close.
PLAUSIBLE_DAY = [MinValueValidator(EARLIEST), MaxValueValidator(date(2199, 12, 31))]


class ExactField(models.Field):
    """A decimal that keeps the places it was given: none for yen, three for dinars, twelve for a cost at rates."""

    def db_type(self, connection: Any) -> str:
        return "numeric"
