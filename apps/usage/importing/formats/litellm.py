"""LiteLLM's callback records (`StandardLoggingPayload`) and the rows of its `LiteLLM_SpendLogs` table."""

import re
from dataclasses import dataclass
from datetime import timedelta

from apps.usage.importing.formats import values
from apps.usage.importing.formats.calls import Call, check_cached, derived_id, key_digest, outcome_of
from apps.usage.importing.formats.times import Clock
from apps.usage.importing.reading.rows import BadValue, Fields, parse_json, pick
from tenancy_gateway import routes
from tenancy_gateway.record import Outcome, UsageRecord

CALLBACK_SIGNS = {"id", "startTime", "call_type"}
SPEND_SIGNS = {"request_id", "startTime", "prompt_tokens"}
FIELDS = (
    *CALLBACK_SIGNS | SPEND_SIGNS,
    *("endTime", "completionStartTime", "completion_tokens", "model", "model_group", "metadata", "status"),
    *("team_id", "api_key", "api_base", "cache_hit", "stream"),
)

_MILLISECOND = timedelta(milliseconds=1)
_ROUTES = {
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


def read(row: Fields, clock: Clock) -> Call:
    metadata = row.get("metadata")
    if isinstance(metadata, str) and not values.is_nothing(metadata):
        row = row | {"metadata": parse_json(metadata)}
    start = clock.read("startTime", row.get("startTime"))
    end, first_chunk = (
        start if values.is_nothing(row.get(field)) else clock.read(field, row[field])
        for field in ("endTime", "completionStartTime")
    )
    result = _result(row)
    team = values.name("team_id", row.get("team_id") or pick(row, "metadata.user_api_key_team_id"))
    key = key_digest("api_key", row.get("api_key") or pick(row, "metadata.user_api_key_hash"))
    model = _model(row, result)
    # With no stream, the first chunk is put at the end. Spend rows have no other sign of one.
    streamed = bool(values.truth("stream", row["stream"])) if "stream" in row else start < first_chunk < end
    timed = streamed and start < first_chunk <= end and not result.cause and result.status in (200, 499)
    call_type = values.name("call_type", row.get("call_type"))
    their_id = values.name("id", row.get("request_id") or row.get("id"), longest=4000)
    moments = start.isoformat(), end.isoformat()
    record = UsageRecord(
        id=derived_id(their_id, moments, team.lower(), key, model, result.input, result.output),
        time=start,
        gateway="",
        route=_ROUTES.get(call_type) or _ROUTES.get(call_type.removeprefix("a"), ""),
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
    return Call(record, values.name("team_alias", pick(row, "metadata.user_api_key_team_alias")), key)


def _model(row: Fields, result: _Result) -> str:
    model = row.get("model_group") or row.get("model")
    if result.status == 200:
        return values.name("model_group", model, longest=200)
    # A refused call's model is whatever the client typed.
    return model if isinstance(model, str) and _MODEL.fullmatch(model) else ""


def _result(row: Fields) -> _Result:
    sent, received = (values.count(field, row.get(field)) for field in ("prompt_tokens", "completion_tokens"))
    error = row.get("error_information") or pick(row, "metadata.error_information")
    code = str(pick(error, "error_code"))
    status = int(code) if re.fullmatch(r"[45]\d\d", code, re.ASCII) else None
    state = values.name("status", row.get("status") or pick(row, "metadata.status")).lower()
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
    if values.truth("cache_hit", row.get("cache_hit")):
        # LiteLLM's response cache answered, so no pool did any work.
        return _Result(200, Outcome.OK, cause="litellm_cache")
    if not sent and not received:
        # What a stream logs whose client did not ask for usage.
        return _Result(status or 200, outcome_of(status or 200), None, None, None)
    if status == 499:
        return _Result(status, Outcome.CUT_OFF, sent, None, received, estimated=True)
    cached = values.count("cached_tokens", pick(row, "metadata.usage_object.prompt_tokens_details.cached_tokens"))
    check_cached(cached, sent)
    return _Result(200, Outcome.OK, sent, cached, received)
