from collections.abc import Iterator
from itertools import islice
from typing import Any

from django.db.models import Count, Max, Min

from apps.audit import verification
from apps.audit.actions import Action
from apps.audit.chain import START, Head, follow
from apps.audit.exports import COLUMNS
from apps.audit.models import Entry, EntryQuerySet
from apps.operations.evidence.exhibits import Document, Section, Table
from apps.operations.periods import Period
from tenancy_probe.evidence.manifest import TRAIL, Link, Trail


def extent(period: Period) -> Trail:
    """By number, and not by time, so that it has no gap where two hosts' clocks disagreed at midnight."""
    numbers = Entry.objects.filter(period.holds("time")).aggregate(first=Min("number"), last=Max("number"))
    if numbers["first"] is None:
        before = _link(Entry.objects.filter(time__lt=period.start).first())
        return Trail(before, before)
    after = Entry.objects.filter(number__lt=numbers["first"]).first()
    return Trail(_link(after), _link(Entry.objects.get(number=numbers["last"])))


def section(period: Period) -> Section:
    trail = extent(period)
    entries = Entry.objects.filter(number__gt=trail.after.number, number__lte=trail.head.number)
    labels = dict(Action.choices)
    counts = entries.order_by("action").values_list("action").annotate(Count("pk"))
    return Section(
        "Audit trail",
        [
            f"Every entry of the period, {entries.count():,} in all. Each hash covers the entry before it. They follow "
            f"{trail.after} and end at {trail.head}.",
        ],
        [
            Table(
                "audit/actions.csv",
                "Entries by action",
                ["Action", "Meaning", "Count"],
                ((action, labels.get(action), count) for action, count in counts),
            )
        ],
        [Document.json_lines(TRAIL, "The entries, with their hashes", _lines(entries))],
        _faults(entries, trail),
    )


def _link(entry: Entry | None) -> Link:
    return Link(entry.number, entry.hash) if entry else Link(START.number, START.hash)


def _faults(entries: EntryQuerySet, trail: Trail) -> list[str]:
    """A pack is built all the same, since a broken log is what an auditor most needs to see."""
    links = follow(entries.oldest_first(), Head(trail.after.number, trail.after.hash))
    found = [*islice((finding for _, finding in links if finding), 10), verification.check_head()[1]]
    return [f"The audit log did not verify. {finding.message}" for finding in found if finding]


def _lines(entries: EntryQuerySet) -> Iterator[dict[str, Any]]:
    for entry in entries.with_previous_hash().oldest_first():
        yield {name: getattr(entry, name) for name in COLUMNS} | {"time": entry.exact_time}
