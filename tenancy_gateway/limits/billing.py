"""What a request adds to a budget, and to which month's."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from tenancy_gateway import spend
from tenancy_gateway.snapshot import Rate
from tenancy_gateway.tokens import Tokens

# Rates are per million tokens.
_UNITS_PER_RATE = spend.SCALE // 1_000_000


def cost(tokens: Tokens, rate: Rate) -> int:
    """In the units of a spend counter. An unknown count adds nothing, and an unknown cached share is none."""
    total = tokens.input or 0
    cached = min(tokens.cached or 0, total)
    amount = (total - cached) * rate.input + cached * rate.cached_input + (tokens.output or 0) * rate.output
    return round(amount * _UNITS_PER_RATE)


def month_of(moment: datetime, time_zone: str) -> str:
    local = moment.astimezone(ZoneInfo(time_zone))
    return f"{local.year}-{local.month:02d}"


def seconds_left_in_month(moment: datetime, time_zone: str) -> int:
    first = moment.astimezone(ZoneInfo(time_zone)).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    following = (first + timedelta(days=32)).replace(day=1)
    return int(following.timestamp()) - int(moment.timestamp())
