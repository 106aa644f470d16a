"""What every format is read into, and what makes two rows the same call."""

import hashlib
import re
from uuid import UUID

import msgspec
from msgspec.structs import replace

from apps.usage.importing.formats import values
from apps.usage.importing.reading.rows import BadValue
from tenancy_gateway.record import Outcome, UsageRecord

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


class Call(msgspec.Struct, frozen=True, array_like=True):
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


def marked(call: Call, mark: bytes) -> Call:
    """An imported call's id ends with its source's mark, so that a stored record says where it came from."""
    return replace(call, record=replace(call.record, id=UUID(bytes=call.record.id.bytes[: -len(mark)] + mark)))


def key_digest(field: str, value: object) -> str:
    """A log may hold the key itself, which must go no further."""
    key = values.name(field, value, longest=4000)
    return key if not key or _DIGEST.fullmatch(key) else hashlib.sha256(key.encode()).hexdigest()


def outcome_of(status: int) -> Outcome:
    if status in _OUTCOMES:
        return _OUTCOMES[status]
    return Outcome.OK if status < 400 else Outcome.BAD_REQUEST if status < 500 else Outcome.ENGINE_ERROR


def check_cached(cached: int | None, input_tokens: int | None) -> None:
    if cached and input_tokens is not None and cached > input_tokens:
        raise BadValue("There are more cached tokens than input tokens, which should include them.")
