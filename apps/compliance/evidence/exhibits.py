"""What a section of a pack is made of."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from apps.common import spreadsheets

SHOWN_ROWS = 200


@dataclass(frozen=True)
class Document:
    """A file that the report names, but does not show."""

    path: str
    title: str
    pieces: Iterable[bytes]

    @classmethod
    def json(cls, path: str, title: str, content: Any) -> "Document":
        return cls(path, title, [json.dumps(content, indent=2, ensure_ascii=False).encode()])

    @classmethod
    def json_lines(cls, path: str, title: str, lines: Iterable[Any]) -> "Document":
        return cls(path, title, (f"{json.dumps(line)}\n".encode() for line in lines))


@dataclass
class Table:
    """A CSV file, of which the report shows the first rows."""

    path: str
    title: str
    columns: Sequence[str]
    source: Iterable[Sequence[Any]]
    rows: list[list[Any]] = field(init=False)

    @classmethod
    def of(cls, path: str, title: str, rows: QuerySet, columns: Mapping[str, str]) -> "Table":
        """`columns` gives the heading of each field."""
        return cls(path, title, list(columns.values()), rows.values_list(*columns))

    def __post_init__(self) -> None:
        self.rows = [[_cell(value) for _, value in zip(self.columns, row, strict=True)] for row in self.source]

    @property
    def pieces(self) -> Iterator[bytes]:
        yield spreadsheets.download("table", "csv", [self.columns, *self.rows]).content

    @property
    def shown(self) -> list[list[str]]:
        return [[_short(value) for value in row] for row in self.rows[:SHOWN_ROWS]]


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str]
    tables: Sequence[Table] = ()
    documents: Sequence[Document] = ()
    # The report has these at its top.
    warnings: Sequence[str] = ()


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, list):
        return "; ".join(map(_cell, value))
    if isinstance(value, datetime):
        return value
    # A person is named by their address, as in the audit trail.
    return "" if value is None else getattr(value, "email", str(value))


def _short(value: Any) -> str:
    return f"{timezone.localtime(value):%Y-%m-%d %H:%M}" if isinstance(value, datetime) else value
