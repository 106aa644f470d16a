"""One line of the usage log. It never holds prompt or completion text."""

from datetime import datetime
from enum import StrEnum
from uuid import UUID

from msgspec import Struct


class Outcome(StrEnum):
    OK = "ok"
    CUT_OFF = "cut_off"
    BAD_REQUEST = "bad_request"
    DENIED = "denied"
    THROTTLED = "throttled"
    OVER_BUDGET = "over_budget"
    UNAVAILABLE = "unavailable"
    ENGINE_ERROR = "engine_error"


class UsageRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: UUID
    # When the gateway received the request.
    time: datetime
    gateway: str
    route: str
    status: int
    outcome: Outcome
    duration_ms: float
    # Empty where the request was refused before they were known.
    tenant: str = ""
    key: str = ""
    model: str = ""
    pool: str = ""
    # The error code that the caller was given.
    cause: str = ""
    stream: bool = False
    # None is unknown, which is not zero. Input tokens include the cached ones.
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    estimated: bool = False
    # Only a streamed request has one.
    ttft_ms: float | None = None
    salt_version: int | None = None
    # The caller sent a `cache_salt` of its own, which is a sign of probing.
    sent_salt: bool = False
    probe: bool = False
    # The URL of the engine that it was last sent to.
    endpoint: str = ""
