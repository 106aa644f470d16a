"""Any log, through a field map."""

from typing import Any

from apps.usage.importing.formats import values
from apps.usage.importing.formats.calls import Call, check_cached, derived_id, key_digest, outcome_of
from apps.usage.importing.formats.field_map import COLUMNS, FieldMap
from apps.usage.importing.formats.times import PER_SECOND, Clock
from apps.usage.importing.reading.rows import BadValue, Fields, pick
from tenancy_gateway import routes
from tenancy_gateway.record import UsageRecord

_ROUTES = {*routes.SALTED_FROM, *routes.AUDIO, routes.MODELS}
_STATES = dict.fromkeys(["success", "succeeded", "ok"], 200) | dict.fromkeys(["failure", "failed", "error"], 500)


def read(row: Fields, clock: Clock, fields: FieldMap) -> tuple[Call, bool]:
    """The call, and whether the log gave it an id."""
    found: dict[str, tuple[str, Any]] = dict.fromkeys(COLUMNS, ("", None))
    found.update((name, (path, pick(row, path))) for name, path in fields.columns.items())
    time = clock.read(*found["time"])
    team = values.name(*found["tenant"]) or fields["default_tenant"]
    model = values.name(*found["model"], longest=200)
    key, their_id = key_digest(*found["key"]), values.name(*found["id"], longest=4000)
    sent, cached, received = (values.count(*found[f"{kind}_tokens"]) for kind in ("input", "cached", "output"))
    check_cached(cached, sent)
    status, streamed = _status(*found["status"]), values.truth(*found["stream"])
    ttft, duration = (_milliseconds(*found[name], fields[f"{name}_unit"], clock) for name in ("ttft", "duration"))
    if 400 <= status < 499 and sent is None and received is None:
        sent = cached = received = 0
    route = values.name(*found["route"], longest=4000).partition("?")[0]
    record = UsageRecord(
        # Not from the default model, so that putting it right does not count the file again.
        id=derived_id(their_id, time.isoformat(), team.lower(), key, model, status, sent, cached, received),
        time=time,
        gateway="",
        route=route if route in _ROUTES else "",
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
    return Call(record, key_digest=key), bool(their_id)


def _status(field: str, value: Any) -> int:
    if isinstance(value, str) and (status := _STATES.get(value.strip().lower())):
        return status
    status = values.count(field, value)
    if status is not None and not 100 <= status <= 599:
        raise BadValue(f"{values.shown(field, value)} is not an HTTP status.")
    return status or 200


def _milliseconds(field: str, value: Any, unit: str, clock: Clock) -> float | None:
    figure = values.number(field, value, clock.decimal_mark)
    return None if figure is None else figure * 1000 / PER_SECOND[unit]
