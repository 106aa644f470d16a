"""The log as a file, oldest first, with all that is needed to work out each hash again."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Max
from django.http import HttpResponseBase, StreamingHttpResponse

from apps.audit.models import BATCH_SIZE, EntryQuerySet
from apps.common import spreadsheets

FORMATS = {**spreadsheets.FORMATS, "jsonl": "application/jsonl"}
# A workbook cannot be sent while it is being made.
MAX_XLSX_ENTRIES = 20_000
NAME = "audit-log"
COLUMNS = (
    "number",
    "time",
    "actor",
    "actor_id",
    "action",
    "target",
    "target_type",
    "target_id",
    "tenant",
    "details",
    "previous_hash",
    "hash",
)


def download(entries: EntryQuerySet, kind: str) -> HttpResponseBase:
    if kind not in FORMATS:
        raise ValidationError(f"Choose one of these formats: {', '.join(FORMATS)}.")
    # Or the export of a busy log might never end.
    entries = entries.filter(number__lte=entries.model.objects.aggregate(last=Max("number", default=0))["last"])
    if kind == "xlsx":
        if entries[MAX_XLSX_ENTRIES:].exists():
            raise ValidationError(f"A workbook takes {MAX_XLSX_ENTRIES:,} entries. Narrow the dates, or export CSV.")
        return spreadsheets.download(NAME, kind, _rows(entries))
    content = _csv(_rows(entries)) if kind == "csv" else json_lines(entries)
    headers = {"Content-Disposition": f'attachment; filename="{NAME}.{kind}"'}
    return StreamingHttpResponse(content, content_type=FORMATS[kind], headers=headers)


def _records(entries: EntryQuerySet) -> Iterator[dict[str, Any]]:
    for entry in entries.with_previous_hash().oldest_first():
        yield {name: getattr(entry, name) for name in COLUMNS} | {"time": entry.exact_time}


def _rows(entries: EntryQuerySet) -> Iterator[list[Any]]:
    flat = (each | {"details": json.dumps(each["details"], ensure_ascii=False)} for each in _records(entries))
    return chain([list(COLUMNS)], (list(each.values()) for each in flat))


def json_lines(entries: EntryQuerySet) -> Iterator[bytes]:
    for batch in _batches(_records(entries)):
        yield "".join(f"{json.dumps(each)}\n" for each in batch).encode()


def _csv(rows: Iterable[list[Any]]) -> Iterator[bytes]:
    for index, batch in enumerate(_batches(rows)):
        part = spreadsheets.download(NAME, "csv", batch).content
        yield part.removeprefix("\ufeff".encode()) if index else part


def _batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    while batch := list(islice(remaining, BATCH_SIZE)):
        yield batch
