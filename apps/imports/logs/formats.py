"""Takes from each kind of log the few facts that are counted, and leaves the rest behind."""

import hashlib
import re
import shlex
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, timedelta
from typing import IO, Any
from uuid import UUID

import msgspec
from msgspec.structs import replace

from apps.imports.logs import field_maps, parser
from apps.imports.logs.field_maps import COLUMNS, PER_SECOND, Clock, FieldMap
from apps.imports.logs.parser import BadRow, BadValue, Fields, UnreadableLog, parse_json, pick
from apps.imports.models import Format
from apps.imports.text_files import heading_key
from tenancy_gateway import routes
from tenancy_gateway.record import Outcome, UsageRecord

# What every format is read into, and what makes two rows the same call.


# Gateways draw version 4, so this tells an imported call from one that the live feed gave.
DERIVED_VERSION = 8

_DIGEST = re.compile(r"[0-9a-f]{64}")
_OUTCOMES = {
    401: Outcome.DENIED,
    402: Outcome.OVER_BUDGET,
    403: Outcome.DENIED,
    408: Outcome.ENGINE_ERROR,
    429: Outcome.THROTTLED,
    499: Outcome.CUT_OFF,
    503: Outcome.UNAVAILABLE,
}


class LoggedCall(msgspec.Struct, frozen=True, array_like=True):
    """A record in the log's own names: its `tenant` is the team, which is not yet matched."""

    record: UsageRecord
    label: str = ""
    key_digest: str = ""
    # One of our gateways wrote it, so an empty field is known to be empty.
    complete: bool = False


def derived_id(*facts: object) -> UUID:
    """From what the call did and not just from its id, which a client may choose."""
    digest = bytearray(hashlib.blake2b(ascii(facts).encode(), digest_size=16).digest())
    digest[6] = digest[6] & 0x0F | DERIVED_VERSION << 4
    digest[8] = digest[8] & 0x3F | 0x80
    return UUID(bytes=bytes(digest))


def source_mark(source: str) -> bytes:
    return hashlib.blake2b(source.encode(), digest_size=4).digest()


def marked(call: LoggedCall, mark: bytes) -> LoggedCall:
    """An imported call's id ends with its source's mark, so that a stored record says where it came from."""
    return replace(call, record=replace(call.record, id=UUID(bytes=call.record.id.bytes[: -len(mark)] + mark)))


def key_digest(field: str, value: object) -> str:
    """A log may hold the key itself, which must go no further."""
    key = field_maps.name(field, value, longest=4000)
    return key if not key or _DIGEST.fullmatch(key) else hashlib.sha256(key.encode()).hexdigest()


def outcome_of(status: int) -> Outcome:
    if status in _OUTCOMES:
        return _OUTCOMES[status]
    return Outcome.OK if status < 400 else Outcome.BAD_REQUEST if status < 500 else Outcome.ENGINE_ERROR


def check_cached(cached: int | None, input_tokens: int | None) -> None:
    if cached and input_tokens is not None and cached > input_tokens:
        raise BadValue("There are more cached tokens than input tokens, which should include them.")


# The log that our gateways write. Its ids are the live feed's, so the two can overlap freely.


OWN_FIELDS = UsageRecord.__struct_fields__
SIGNS = {"id", "time", "gateway", "outcome"}

_COUNTS = ("status", "input_tokens", "cached_tokens", "output_tokens", "salt_version")
_TRUTHS = ("stream", "estimated", "sent_salt", "probe")


def read_own(row: Fields, clock: Clock) -> LoggedCall:
    given = {name: value for name in OWN_FIELDS if (value := row.get(name)) not in (None, "")}
    facts: dict[str, Any] = {name: _value(name, value, clock) for name, value in given.items()}
    try:
        # A call that was refused early has no route.
        return LoggedCall(msgspec.convert({"route": ""} | facts, UsageRecord), complete=True)
    except msgspec.ValidationError as error:
        # Its message may quote the value.
        field = re.search(r"(\w+)`$", str(error))
        raise BadValue(f"`{field[1] if field else 'id'}` is missing, or is not what a gateway writes there.") from None


def _value(name: str, value: Any, clock: Clock) -> Any:
    if name == "time":
        return clock.read(name, value)
    if name in _COUNTS:
        return field_maps.count(name, value)
    if name in _TRUTHS:
        return bool(field_maps.truth(name, value))
    if name.endswith("_ms"):
        return field_maps.number(name, value, clock.decimal_mark)
    return field_maps.name(name, value, longest=200)


# LiteLLM's callback records (`StandardLoggingPayload`) and the rows of its `LiteLLM_SpendLogs` table.


CALLBACK_SIGNS = {"id", "startTime", "call_type"}
SPEND_SIGNS = {"request_id", "startTime", "prompt_tokens"}
LITELLM_FIELDS = (
    *CALLBACK_SIGNS | SPEND_SIGNS,
    *("endTime", "completionStartTime", "completion_tokens", "model", "model_group", "metadata", "status"),
    *("team_id", "api_key", "api_base", "cache_hit", "stream"),
)

_MILLISECOND = timedelta(milliseconds=1)
_LITELLM_ROUTES = {
    "completion": routes.CHAT,
    "text_completion": routes.COMPLETIONS,
    "responses": routes.RESPONSES,
    "anthropic_messages": routes.MESSAGES,
    "embedding": routes.EMBEDDINGS,
    "rerank": routes.RERANK,
    "transcription": routes.TRANSCRIPTIONS,
}
_MODEL = re.compile(r"[\w./:@+*-]{1,200}")


@dataclass(frozen=True)
class _Result:
    status: int
    outcome: Outcome
    input: int | None = 0
    cached: int | None = 0
    output: int | None = 0
    estimated: bool = False
    cause: str = ""


def read_litellm(row: Fields, clock: Clock) -> LoggedCall:
    metadata = row.get("metadata")
    if isinstance(metadata, str) and not field_maps.is_nothing(metadata):
        row = row | {"metadata": parse_json(metadata)}
    start = clock.read("startTime", row.get("startTime"))
    end, first_chunk = (
        start if field_maps.is_nothing(row.get(field)) else clock.read(field, row[field])
        for field in ("endTime", "completionStartTime")
    )
    result = _result(row)
    team = field_maps.name("team_id", row.get("team_id") or pick(row, "metadata.user_api_key_team_id"))
    key = key_digest("api_key", row.get("api_key") or pick(row, "metadata.user_api_key_hash"))
    model = _model(row, result)
    # With no stream, the first chunk is put at the end. Spend rows have no other sign of one.
    streamed = bool(field_maps.truth("stream", row["stream"])) if "stream" in row else start < first_chunk < end
    timed = streamed and start < first_chunk <= end and not result.cause and result.status in (200, 499)
    call_type = field_maps.name("call_type", row.get("call_type"))
    their_id = field_maps.name("id", row.get("request_id") or row.get("id"), longest=4000)
    moments = start.isoformat(), end.isoformat()
    record = UsageRecord(
        id=derived_id(their_id, moments, team.lower(), key, model, result.input, result.output),
        time=start,
        gateway="",
        route=_LITELLM_ROUTES.get(call_type) or _LITELLM_ROUTES.get(call_type.removeprefix("a"), ""),
        status=result.status,
        outcome=result.outcome,
        duration_ms=max((end - start) / _MILLISECOND, 0),
        tenant=team,
        model=model,
        cause=result.cause,
        stream=streamed,
        input_tokens=result.input,
        cached_tokens=result.cached,
        output_tokens=result.output,
        estimated=result.estimated,
        ttft_ms=(first_chunk - start) / _MILLISECOND if timed else None,
    )
    return LoggedCall(record, field_maps.name("team_alias", pick(row, "metadata.user_api_key_team_alias")), key)


def _model(row: Fields, result: _Result) -> str:
    model = row.get("model_group") or row.get("model")
    if result.status == 200:
        return field_maps.name("model_group", model, longest=200)
    # A refused call's model is whatever the client typed.
    return model if isinstance(model, str) and _MODEL.fullmatch(model) else ""


def _result(row: Fields) -> _Result:
    sent, received = (field_maps.count(field, row.get(field)) for field in ("prompt_tokens", "completion_tokens"))
    error = row.get("error_information") or pick(row, "metadata.error_information")
    code = str(pick(error, "error_code"))
    status = int(code) if re.fullmatch(r"[45]\d\d", code, re.ASCII) else None
    state = field_maps.name("status", row.get("status") or pick(row, "metadata.status")).lower()
    if state not in ("", "success", "failure"):
        raise BadValue("`status` is neither success nor failure.")
    if state == "failure":
        if received:
            return _Result(status or 502, Outcome.ENGINE_ERROR, sent, None, received, estimated=True)
        if pick(error, "error_class") == "BudgetExceededError":
            return _Result(status or 422, Outcome.OVER_BUDGET)
        # Tokens on such a row are LiteLLM's own count of a prompt that no engine answered.
        status = status or (500 if row.get("api_base") else 400)
        return _Result(status, outcome_of(status))
    if field_maps.truth("cache_hit", row.get("cache_hit")):
        # LiteLLM's response cache answered, so no pool did any work.
        return _Result(200, Outcome.OK, cause="litellm_cache")
    if not sent and not received:
        # What a stream logs whose client did not ask for usage.
        return _Result(status or 200, outcome_of(status or 200), None, None, None)
    if status == 499:
        return _Result(status, Outcome.CUT_OFF, sent, None, received, estimated=True)
    cached = field_maps.count("cached_tokens", pick(row, "metadata.usage_object.prompt_tokens_details.cached_tokens"))
    check_cached(cached, sent)
    return _Result(200, Outcome.OK, sent, cached, received)


# Any log, through a field map.


_MAPPED_ROUTES = {*routes.SALTED_FROM, *routes.AUDIO, routes.MODELS}
_STATES = dict.fromkeys(["success", "succeeded", "ok"], 200) | dict.fromkeys(["failure", "failed", "error"], 500)


def read_mapped(row: Fields, clock: Clock, fields: FieldMap) -> tuple[LoggedCall, bool]:
    """The call, and whether the log gave it an id."""
    found: dict[str, tuple[str, Any]] = dict.fromkeys(COLUMNS, ("", None))
    found.update((name, (path, pick(row, path))) for name, path in fields.columns.items())
    time = clock.read(*found["time"])
    team = field_maps.name(*found["tenant"]) or fields["default_tenant"]
    model = field_maps.name(*found["model"], longest=200)
    key, their_id = key_digest(*found["key"]), field_maps.name(*found["id"], longest=4000)
    sent, cached, received = (field_maps.count(*found[f"{kind}_tokens"]) for kind in ("input", "cached", "output"))
    check_cached(cached, sent)
    status, streamed = _status(*found["status"]), field_maps.truth(*found["stream"])
    ttft, duration = (_milliseconds(*found[name], fields[f"{name}_unit"], clock) for name in ("ttft", "duration"))
    if 400 <= status < 499 and sent is None and received is None:
        sent = cached = received = 0
    route = field_maps.name(*found["route"], longest=4000).partition("?")[0]
    record = UsageRecord(
        # Not from the default model, so that putting it right does not count the file again.
        id=derived_id(their_id, time.isoformat(), team.lower(), key, model, status, sent, cached, received),
        time=time,
        gateway="",
        route=route if route in _MAPPED_ROUTES else "",
        status=status,
        outcome=outcome_of(status),
        duration_ms=duration or 0,
        tenant=team,
        model=model or fields["default_model"],
        stream=bool(ttft) if streamed is None else streamed,
        input_tokens=sent,
        cached_tokens=cached,
        output_tokens=received,
        # Logs write 0 where there was no first token.
        ttft_ms=ttft if ttft and streamed is not False else None,
    )
    return LoggedCall(record, key_digest=key), bool(their_id)


def _status(field: str, value: Any) -> int:
    if isinstance(value, str) and (status := _STATES.get(value.strip().lower())):
        return status
    status = field_maps.count(field, value)
    if status is not None and not 100 <= status <= 599:
        raise BadValue(f"{field_maps.shown(field, value)} is not an HTTP status.")
    return status or 200


def _milliseconds(field: str, value: Any, unit: str, clock: Clock) -> float | None:
    figure = field_maps.number(field, value, clock.decimal_mark)
    return None if figure is None else figure * 1000 / PER_SECOND[unit]


# A log file as a stream of calls. What comes out holds no prompt, reply or key.


BATCH_SIZE = 5000

_SIGNS = {Format.OWN: SIGNS, Format.SPEND: SPEND_SIGNS, Format.CALLBACK: CALLBACK_SIGNS}
# A typing mistake in one of these would store every call wrongly, and for good.
_VITAL = ("time", "tenant", "model", "input_tokens", "output_tokens")


class NeedsMap(UnreadableLog):
    def __init__(self, names: Sequence[str]) -> None:
        flags = " ".join(
            f"--map {shlex.quote(f'{name}={path}')}" for name, path in field_maps.suggest_field_map(names).items()
        )
        start = f"Its field names suggest: {flags}" if flags else "None of its field names is a usual one."
        super().__init__(f"This is neither our log nor LiteLLM's, so it needs a field map. {start}")
        self.names = names


class CallBatch(msgspec.Struct):
    # With their line numbers.
    calls: list[tuple[int, LoggedCall]] = []
    faults: list[BadRow] = []

    def __len__(self) -> int:
        return len(self.calls) + len(self.faults)


class LogFile:
    """Raises `Unreadable`, when made or while read. The file must be seekable."""

    def __init__(
        self, file: IO[bytes], fields: FieldMap, format_: str = "", *, most_characters: int | None = None
    ) -> None:
        self._file, self._fields, self._most = file, fields, most_characters
        if format_ and (format_ == Format.MAPPED) != bool(fields.columns):
            raise UnreadableLog("A field map goes with the format `mapped`, and with no other.")
        paths = fields.columns.values()
        self._expected = {*paths, *(path.partition(".")[0] for path in paths)} or {*OWN_FIELDS, *LITELLM_FIELDS}
        names = parser.field_names(file, self._expected, most_characters)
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

    def batches(self) -> Iterator[CallBatch]:
        batch, damage = CallBatch(), None
        with closing(_Repeats()) as repeats:
            try:
                for row in parser.rows_of(self._file, self._expected, self._most):
                    if isinstance(row, BadRow):
                        batch.faults.append(row)
                    else:
                        try:
                            batch.calls.append((row.number, self._call(row.fields, repeats)))
                        except BadValue as error:
                            batch.faults.append(BadRow(row.number, str(error)))
                    if len(batch) >= BATCH_SIZE:
                        yield batch
                        batch = CallBatch()
            except UnreadableLog as error:
                damage = error
        if batch:
            yield batch
        if damage:
            raise damage

    def _call(self, row: Fields, repeats: "_Repeats") -> LoggedCall:
        if self.format == Format.OWN:
            return read_own(row, self._clock)
        if self.format != Format.MAPPED:
            if ("request_id" in row) != (self.format == Format.SPEND):
                raise BadValue(f"This is not one of the file's {self.format.label}.")
            return marked(read_litellm(row, self._clock), self._mark)
        call, has_id = read_mapped(row, self._clock, self._fields)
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

    def numbered(self, call: LoggedCall) -> LoggedCall:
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
        raise UnreadableLog(f"It lacks fields of the format `{asked}`: {missing}.{instead}")
    if not found:
        raise NeedsMap(names)
    return Format(asked or found)


def _check_columns(fields: FieldMap, names: Sequence[str]) -> None:
    for setting in _VITAL:
        if (path := fields[setting]) and path not in names:
            near = next((f" Is it `{name}`?" for name in names if heading_key(name) == heading_key(path)), "")
            raise UnreadableLog(f"The map takes `{setting}` from `{path}`, which the file's first records lack.{near}")
