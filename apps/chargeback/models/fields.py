from typing import Any

from django.db import models


class ExactField(models.Field):
    """A decimal that keeps the places it was given: none for yen, three for dinars, twelve for a cost at rates."""

    def db_type(self, connection: Any) -> str:
        return "numeric"
