"""The little of msgspec that the gateway uses, on pydantic, which LiteLLM has.

msgspec is compiled for one Python version and platform, so it cannot be copied into another environment.
"""

from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import Any

from pydantic import TypeAdapter, ValidationError

__all__ = ["DecodeError", "Struct", "field", "json"]


class DecodeError(ValueError):
    pass


class Struct:
    _omit_defaults = False

    def __init_subclass__(cls, *, frozen: bool = False, kw_only: bool = False, omit_defaults: bool = False) -> None:
        cls._omit_defaults = omit_defaults
        dataclass(frozen=frozen, kw_only=kw_only)(cls)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _encode(value: Struct) -> bytes:
    kind: type = type(value)
    return _adapter(kind).dump_json(value, exclude_defaults=value._omit_defaults)


def _decode(data: bytes, *, type: type) -> Any:  # noqa: A002
    try:
        return _adapter(type).validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise DecodeError(f"{first['msg']} at {'.'.join(map(str, first['loc'])) or 'the top'}") from None


json = SimpleNamespace(encode=_encode, decode=_decode, Encoder=lambda: SimpleNamespace(encode=_encode))
