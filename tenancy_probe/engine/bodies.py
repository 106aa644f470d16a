"""Reading and validating request bodies."""

import re
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from tenancy_probe.engine.errors import SchemaRefusal, bad_parameter
from tenancy_probe.engine.options import Options

Positive = Annotated[int, msgspec.Meta(ge=1)]
MAX_SALT_LENGTH = 128


class Body(msgspec.Struct, kw_only=True):
    """Unknown fields are accepted and ignored, as in vLLM."""

    model: str | None = None
    cache_salt: Any = None


BodyT = TypeVar("BodyT", bound=Body)


async def read_body(request: web.Request, shape: type[BodyT], options: Options) -> BodyT:
    try:
        document = msgspec.json.decode(await request.read())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise SchemaRefusal("", "json_invalid", "JSON decode error", shown_input={}) from None
    try:
        body = msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        shown = document if options.echoes_invalid_requests else f"<{type(document).__name__}>"
        if missing := re.fullmatch(r"Object missing required field `(\w+)`", str(error)):
            raise SchemaRefusal(missing[1], "missing", "Field required", shown_input=shown) from None
        message, _, path = str(error).partition(" - at `$.")
        raise SchemaRefusal(path.rstrip("`"), "value_error", message, shown_input=shown) from None
    _check_salt(body.cache_salt)
    return body


def _check_salt(salt: object) -> None:
    if salt is None:
        return
    if not isinstance(salt, str) or not salt:
        raise bad_parameter("cache_salt", "Parameter 'cache_salt' must be a non-empty string if provided.")
    if len(salt) > MAX_SALT_LENGTH or set(salt) & set("@/\\\0"):
        raise bad_parameter(
            "cache_salt",
            f"Parameter 'cache_salt' must be at most {MAX_SALT_LENGTH} characters "
            r"and must not contain '@', '/', '\\', or NUL.",
        )
