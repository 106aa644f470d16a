"""A log file as a stream of calls. What comes out holds no prompt, reply or key."""

import shlex
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import UTC
from typing import IO

import msgspec

from apps.common.reading.delimited import heading_key
from apps.usage.importing.formats import litellm, mapped, own, suggesting
from apps.usage.importing.formats.calls import Call, derived_id, marked, source_mark
from apps.usage.importing.formats.field_map import FieldMap
from apps.usage.importing.models import Format
from apps.usage.importing.reading import files
from apps.usage.importing.reading.rows import BadValue, Fault, Fields, Unreadable

BATCH_SIZE = 5000

_SIGNS = {Format.OWN: own.SIGNS, Format.SPEND: litellm.SPEND_SIGNS, Format.CALLBACK: litellm.CALLBACK_SIGNS}
# A typing mistake in one of these would store every call wrongly, and for good.
_VITAL = ("time", "tenant", "model", "input_tokens", "output_tokens")


class NeedsMap(Unreadable):
    def __init__(self, names: Sequence[str]) -> None:
        flags = " ".join(f"--map {shlex.quote(f'{name}={path}')}" for name, path in suggesting.suggest(names).items())
        start = f"Its field names suggest: {flags}" if flags else "None of its field names is a usual one."
        super().__init__(f"This is neither our log nor LiteLLM's, so it needs a field map. {start}")
        self.names = names


class Batch(msgspec.Struct):
    # With their line numbers.
    calls: list[tuple[int, Call]] = []
    faults: list[Fault] = []

    def __len__(self) -> int:
        return len(self.calls) + len(self.faults)


class Log:
    """Raises `Unreadable`, when made or while read. The file must be seekable."""

    def __init__(
        self, file: IO[bytes], fields: FieldMap, format_: str = "", *, most_characters: int | None = None
    ) -> None:
        self._file, self._fields, self._most = file, fields, most_characters
        if format_ and (format_ == Format.MAPPED) != bool(fields.columns):
            raise Unreadable("A field map goes with the format `mapped`, and with no other.")
        paths = fields.columns.values()
        self._expected = {*paths, *(path.partition(".")[0] for path in paths)} or {*own.FIELDS, *litellm.FIELDS}
        names = files.field_names(file, self._expected, most_characters)
        if fields.columns:
            self.format = Format.MAPPED
            if names is not None:
                _check_columns(fields, names)
        else:
            self.format = Format(format_ or Format.OWN) if names is None else _recognise(names, format_)
        self.source = f"map {fields.fingerprint}" if fields.columns else self.format.value
        self._mark = source_mark(self.source)
        # LiteLLM's database keeps UTC, and does not say so.
        self._clock = fields.clock(UTC if self.format in (Format.CALLBACK, Format.SPEND) else None)

    def batches(self) -> Iterator[Batch]:
        batch, damage = Batch(), None
        with closing(_Repeats()) as repeats:
            try:
                for row in files.rows_of(self._file, self._expected, self._most):
                    if isinstance(row, Fault):
                        batch.faults.append(row)
                    else:
                        try:
                            batch.calls.append((row.number, self._call(row.fields, repeats)))
                        except BadValue as error:
                            batch.faults.append(Fault(row.number, str(error)))
                    if len(batch) >= BATCH_SIZE:
                        yield batch
                        batch = Batch()
            except Unreadable as error:
                damage = error
        if batch:
            yield batch
        if damage:
            raise damage

    def _call(self, row: Fields, repeats: "_Repeats") -> Call:
        if self.format == Format.OWN:
            return own.read(row, self._clock)
        if self.format != Format.MAPPED:
            if ("request_id" in row) != (self.format == Format.SPEND):
                raise BadValue(f"This is not one of the file's {self.format.label}.")
            return marked(litellm.read(row, self._clock), self._mark)
        call, has_id = mapped.read(row, self._clock, self._fields)
        return marked(call if has_id else repeats.numbered(call), self._mark)


class _Repeats:
    """Rows with no id that say the same are separate calls: the first of their kind in the file, the second, ...

    The tally is on disk, since such rows may be any distance apart. It holds digests only.
    """

    def __init__(self) -> None:
        self._tally = sqlite3.connect("")
        self._tally.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000;"
            "CREATE TABLE seen (time REAL, id BLOB, times INTEGER, PRIMARY KEY (time, id)) WITHOUT ROWID"
        )

    def numbered(self, call: Call) -> Call:
        # By time first, so that a log in order fills the table at its end.
        key = (call.record.time.timestamp(), call.record.id.bytes)
        if self._tally.execute("INSERT OR IGNORE INTO seen VALUES (?, ?, 1)", key).rowcount:
            return call
        self._tally.execute("UPDATE seen SET times = times + 1 WHERE time = ? AND id = ?", key)
        (times,) = self._tally.execute("SELECT times FROM seen WHERE time = ? AND id = ?", key).fetchone()
        record = msgspec.structs.replace(call.record, id=derived_id(call.record.id.hex, times))
        return msgspec.structs.replace(call, record=record)

    def close(self) -> None:
        self._tally.close()


def _recognise(names: Sequence[str], asked: str) -> Format:
    found = next((kind for kind, signs in _SIGNS.items() if signs <= set(names)), None)
    if asked and not _SIGNS[Format(asked)] <= set(names):
        missing = ", ".join(sorted(_SIGNS[Format(asked)] - set(names)))
        instead = f" It looks like `{found}`." if found else ""
        raise Unreadable(f"It lacks fields of the format `{asked}`: {missing}.{instead}")
    if not found:
        raise NeedsMap(names)
    return Format(asked or found)


def _check_columns(fields: FieldMap, names: Sequence[str]) -> None:
    for setting in _VITAL:
        if (path := fields[setting]) and path not in names:
            near = next((f" Is it `{name}`?" for name in names if heading_key(name) == heading_key(path)), "")
            raise Unreadable(f"The map takes `{setting}` from `{path}`, which the file's first records lack.{near}")
