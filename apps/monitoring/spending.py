"""The month's spend, as the gateways have counted it."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from apps.common.redis import redis
from tenancy_gateway import spend


def counted(tenants: Sequence[str], month: date) -> dict[str, Decimal]:
    """In one round trip. Raises `Unavailable`."""
    names = [spend.counter_name(spend.subject(slug), f"{month:%Y-%m}") for slug in tenants]
    with redis() as client:
        units: Any = client.mget(names) if names else []
    return {slug: Decimal(int(each or 0)) / spend.SCALE for slug, each in zip(tenants, units, strict=True)}
