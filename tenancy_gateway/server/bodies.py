"""Reads a request's body from the wire, and writes the one for the engine."""

import asyncio
import io
import math
import re
import wave
from dataclasses import dataclass
from typing import Any

import orjson
from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError
from urllib3 import encode_multipart_formdata

from tenancy_gateway import routes, tokens
from tenancy_gateway.refusal import Refusal, bad_request
from tenancy_gateway.rules import parser

UPLOAD_SECONDS = 120
MAX_FORM_PARTS = 64
# Above this, reading a body costs more than asking Redis whether it could be admitted.
LARGE_BYTES = 64 * 1024
# Of uncompressed stereo at 48 kHz, which few recordings exceed.
_MOST_AUDIO_BYTES_PER_SECOND = 192_000


@dataclass(frozen=True)
class Upload:
    name: str
    data: bytes

    @property
    def least_seconds(self) -> float:
        try:
            with wave.open(io.BytesIO(self.data)) as sound:
                # A file that was written as a stream claims more frames than it has.
                frames = min(sound.getnframes(), len(self.data) // (sound.getnchannels() * sound.getsampwidth()))
                return frames / max(sound.getframerate(), 8000)
        except (wave.Error, EOFError, RuntimeError):
            return len(self.data) / _MOST_AUDIO_BYTES_PER_SECOND


def may_be_large(request: web.BaseRequest) -> bool:
    length = request.content_length
    return request.body_exists if length is None else length > LARGE_BYTES


async def read(request: web.BaseRequest, path: str) -> tuple[dict[str, Any], int]:
    """The body's fields, and the size in bytes of its text. A recording counts as text of as many tokens."""
    if (request.content_length or 0) > routes.MAX_BODY_BYTES:
        raise parser.too_large()
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise bad_request("unsupported_encoding", "Send the request body uncompressed.", status=415)
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        if path in routes.AUDIO:
            async with asyncio.timeout(UPLOAD_SECONDS):
                form = await _read_form(request)
            seconds = form["file"].least_seconds if "file" in form else 0
            return form, math.ceil(seconds * tokens.TOKENS_PER_AUDIO_SECOND) * tokens.BYTES_PER_TOKEN
        raw = await _read_bytes(request)
    except TimeoutError:
        message = f"The request body did not arrive within {UPLOAD_SECONDS} s."
        raise bad_request("upload_too_slow", message, status=408) from None
    except (HttpProcessingError, web.RequestPayloadError):
        raise bad_request("invalid_body", "The request body is not validly framed.") from None
    return parser.parse(raw), len(raw)


def encode(path: str, body: dict[str, Any]) -> tuple[bytes, str]:
    """The bytes to send, and their content type."""
    if path not in routes.AUDIO:
        return orjson.dumps(body), "application/json"
    parts: list[tuple[str, Any]] = []
    for name, values in body.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, Upload):
                parts.append((name, (value.name, value.data)))
            else:
                parts.append((name, str(value).lower() if isinstance(value, bool) else value))
    return encode_multipart_formdata(parts)


async def _read_bytes(request: web.BaseRequest) -> bytes:
    content = request.content
    # Most bodies arrive with their headers, and need no timer.
    if content.is_eof():
        return content.read_nowait()
    raw = bytearray()
    async with asyncio.timeout(UPLOAD_SECONDS):
        async for chunk in content.iter_any():
            raw += chunk
            if len(raw) > routes.MAX_BODY_BYTES:
                raise parser.too_large()
    return bytes(raw)


async def _read_form(request: web.BaseRequest) -> dict[str, Any]:
    if request.content_type != "multipart/form-data":
        raise _invalid_form()
    form: dict[str, Any] = {}
    try:
        reader = await request.multipart()
        for _ in range(MAX_FORM_PARTS + 1):
            part = await reader.next()
            if part is None:
                return form
            if not isinstance(part, BodyPartReader) or not part.name:
                break
            _add_part(form, part.name, part.filename, await _read_part(request, part))
    # aiohttp reports some malformed forms by a failed assertion.
    except (AssertionError, RuntimeError, ValueError):
        raise _invalid_form() from None
    raise _invalid_form()


async def _read_part(request: web.BaseRequest, part: BodyPartReader) -> bytes:
    data = bytearray()
    while not part.at_eof():
        data += await part.read_chunk(2**16)
        if request.content.total_bytes > routes.MAX_BODY_BYTES:
            raise parser.too_large()
    return bytes(data)


def _add_part(form: dict[str, Any], name: str, filename: str | None, data: bytes) -> None:
    if name == "file":
        form[name] = Upload(re.sub(r"[^A-Za-z0-9.-]", "_", filename or "audio")[-100:], data)
    elif name.endswith("[]"):
        form.setdefault(name, []).append(data.decode())
    elif name == "stream":
        form[name] = {b"true": True, b"false": False}.get(data.lower(), data)
    else:
        form[name] = data.decode()


def _invalid_form() -> Refusal:
    message = f"Send this route a multipart/form-data body of at most {MAX_FORM_PARTS} named parts."
    return bad_request("invalid_form", message)
