"""The month's spend, as the gateways have counted it."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from apps.common.redis import redis
from tenancy_gateway import spend


def counted(subjects: Sequence[str], month: date) -> dict[str, Decimal]:
    """By `spend.subject`, in one round trip. Raises `Unavailable`."""
    names = [spend.counter_name(subject, f"{month:%Y-%m}") for subject in subjects]
    with redis() as client:
        units: Any = client.mget(names) if names else []
    return {subject: Decimal(int(each or 0)) / spend.SCALE for subject, each in zip(subjects, units, strict=True)}
