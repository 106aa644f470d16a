"""Pages by entry number. Counting a large log, or skipping to a late page of it, would read all of it."""

from dataclasses import dataclass

from django.db.models import QuerySet

from apps.audit.models import Entry
from apps.common.lists import PAGE_SIZE


@dataclass(frozen=True)
class Window:
    # Newest first.
    entries: list[Entry]
    has_newer: bool
    has_older: bool


def window(entries: QuerySet[Entry], *, before: int | None = None, after: int | None = None) -> Window:
    if after is not None:
        found = list(entries.filter(number__gt=after).order_by("number")[: PAGE_SIZE + 1])
        return Window(found[:PAGE_SIZE][::-1], has_newer=len(found) > PAGE_SIZE, has_older=after > 0)
    if before is not None:
        entries = entries.filter(number__lt=before)
    found = list(entries.order_by("-number")[: PAGE_SIZE + 1])
    return Window(found[:PAGE_SIZE], has_newer=before is not None, has_older=len(found) > PAGE_SIZE)
