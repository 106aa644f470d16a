"""Finds the same call in two sources' records of one gateway. Ids differ, so it goes by when, who and how much."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple
from uuid import UUID

from apps.usage.importing.formats.calls import source_mark
from apps.usage.importing.models import Format
from apps.usage.totals import ANSWERED
from tenancy_gateway.record import UsageRecord

# How far apart two sources may put one call. LiteLLM's two differ only by rounding.
MARGIN = timedelta(seconds=2)
ROUNDING = timedelta(milliseconds=2)

_LITELLM = {source_mark(Format.CALLBACK), source_mark(Format.SPEND)}
_time = attrgetter("time")


class Sighting(NamedTuple):
    time: datetime
    id: UUID
    # Empty where it is not known, as for a call that waits.
    tenant: str
    answered: bool
    # Input and output. None where the source had no exact count.
    tokens: tuple[int | None, int | None]

    @classmethod
    def of(cls, record: UsageRecord, tenant: str) -> "Sighting":
        answered = record.outcome in ANSWERED
        exact = answered and not record.estimated and (record.input_tokens or record.output_tokens)
        tokens = (record.input_tokens, record.output_tokens) if exact else (None, None)
        # Other logs put a check's calls under whatever team its key had.
        return cls(record.time, record.id, "" if record.probe else tenant, answered, tokens)


def pair(new: Iterable[Sighting], known: Iterable[Sighting]) -> dict[Sighting, Sighting]:
    """Each is in one pair at most. The surest pairs are made first, so that a likeness takes no call's true twin."""
    new, known = sorted(new, key=_time), sorted(known, key=_time)
    pairs: dict[Sighting, Sighting] = {}
    facts, answered = attrgetter("answered", "tokens"), attrgetter("answered")
    for margin, key in (ROUNDING, facts), (MARGIN, facts), (MARGIN, answered):
        taken = set(pairs.values())
        free = [each for each in known if each not in taken]
        pairs |= _pair_within(margin, key, [each for each in new if each not in pairs], free)
    return pairs


def _pair_within(
    margin: timedelta, key: Callable[[Sighting], Hashable], new: list[Sighting], known: list[Sighting]
) -> dict[Sighting, Sighting]:
    """Both come in order of time. Taking the earliest that fits leaves the most for later calls."""
    groups = defaultdict(list)
    for each in known:
        groups[key(each)].append(each)
    pairs = {}
    for call in new:
        group = groups[key(call)]
        near = range(
            bisect_left(group, call.time - margin, key=_time), bisect_right(group, call.time + margin, key=_time)
        )
        if (index := next((index for index in near if _may_be_one(call, group[index])), None)) is not None:
            pairs[call] = group.pop(index)
    return pairs


def _may_be_one(one: Sighting, other: Sighting) -> bool:
    if one.tenant and other.tenant and one.tenant != other.tenant:
        return False
    if any(None not in counts and counts[0] != counts[1] for counts in zip(one.tokens, other.tokens, strict=True)):
        return False
    return abs(one.time - other.time) <= ROUNDING or {one.id.bytes[12:], other.id.bytes[12:]} != _LITELLM
