"""Requests that are meant to be refused, and who refused them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import msgspec

from tenancy_probe.caller import Caller, ProbeUnavailable
from tenancy_probe.transport import Reply, TransportError, fetch

KNOCK_SECONDS = 20
NAMED_AT_MOST = 6


@dataclass(frozen=True)
class Knock:
    method: str
    path: str
    reply: Reply

    def __str__(self) -> str:
        return f"{self.method} {self.path} (HTTP {self.status})"

    @property
    def status(self) -> int:
        return self.reply.status

    @property
    def code(self) -> str:
        """Our proxy and gateway name each refusal. vLLM's `code` is a number."""
        match self.reply.decode(dict):
            case {"error": {"code": str(code)}}:
                return code
        return ""


def knock(caller: Caller, path: str, body: Mapping[str, object] | None = None, *, as_form: bool = False) -> Knock:
    """A GET, or a POST of `body`. Raises ProbeUnavailable when the way in is down."""
    url, headers = caller.base_url.removesuffix("/v1") + path, dict(caller.headers)
    if body is not None and as_form:
        headers["Content-Type"] = "multipart/form-data; boundary=probe"
        parts = (f'--probe\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{body[name]}\r\n' for name in body)
        # The encoder passes `Raw` through untouched.
        body = cast(Mapping[str, object], msgspec.Raw("".join(parts) + "--probe--\r\n"))
    try:
        reply = fetch(url, api_key=caller.api_key, headers=headers, json=body, seconds=KNOCK_SECONDS)
    except TransportError as error:
        raise ProbeUnavailable(f"The request to {url} failed: {error}") from None
    if reply.status in (502, 503, 504):
        raise ProbeUnavailable(f"The request to {url} was answered with {reply.error_message(caller.api_key)}.")
    return Knock("GET" if body is None else "POST", path, reply)


def listed(knocks: Sequence[Knock]) -> str:
    more = len(knocks) - NAMED_AT_MOST
    return ", ".join(map(str, knocks[:NAMED_AT_MOST])) + (f" and {more} more" if more > 0 else "")
