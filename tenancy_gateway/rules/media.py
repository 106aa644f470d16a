"""Checks the parts of a conversation, where media can name a cache entry or an address to fetch."""

from typing import Any

from tenancy_gateway import routes
from tenancy_gateway.refusal import Refusal, bad_request
from tenancy_gateway.rules import fields

_CONVERSATION = ("messages", "input", "system", "query")
# On other routes, `documents` are the caller's own data for the chat template.
_RERANKED = (*_CONVERSATION, "documents")
# The caller's own data, such as a tool's arguments, where any name may occur and none means media.
_OPAQUE = frozenset({"arguments", "input", "input_schema", "parameters", "tool_calls", "tools"})
_URLS = frozenset({"audio_url", "file_url", "image_url", "video_url"})
# Tensors for the engine to deserialise, and references to what it has stored.
_REFUSED = frozenset(
    {
        "audio_embeds",
        "file_id",
        "image_embeds",
        "image_pil",
        "item_reference",
        "prompt_embeds",
        "video_embeds",
    }
)


class MediaCheck:
    def __init__(self, extras: frozenset[str]) -> None:
        self._extras = extras
        self.dropped_uuid = False
        self.parts = 0
        # Inline media is long in bytes and short in tokens, so estimates leave it out.
        self.inline_bytes = 0

    def run(self, path: str, body: dict[str, Any]) -> None:
        for name in _RERANKED if path == routes.RERANK else _CONVERSATION:
            if name in body:
                self._visit(body[name])

    def _visit(self, value: Any) -> None:
        if type(value) is dict:
            self._check(value)
        elif type(value) is list:
            for item in value:
                if type(item) in (dict, list):
                    self._visit(item)

    def _check(self, part: dict[str, Any]) -> None:
        # The media caches are keyed by this id alone, with no salt. Without it they hash the content.
        if "uuid" in part and "uuid" not in self._extras:
            del part["uuid"]
            self.dropped_uuid = True
        for name, value in part.items():
            # SDKs spell out as null the fields of other kinds of part.
            if value is None and part.get("type") != name:
                continue
            if name in _URLS:
                self._check_url(name, value.get("url") if type(value) is dict else value)
            elif name in _REFUSED:
                self._refuse_unless_allowed(name)
            elif name == "type" and type(value) is str and value in _REFUSED:
                self._refuse_unless_allowed(value)
            elif name in ("source", "input_audio") and type(value) is dict:
                self._check_source(name, value)
            elif type(value) is not str and name not in _OPAQUE:
                self._visit(value)

    def _check_source(self, name: str, source: dict[str, Any]) -> None:
        if source.get("type") == "url":
            self._check_url(name, source.get("url"))
        elif type(data := source.get("data")) is str:
            self.parts += 1
            self.inline_bytes += len(data)
        self._check(source)

    def _check_url(self, name: str, url: Any) -> None:
        self.parts += 1
        if type(url) is str and url.startswith("data:"):
            self.inline_bytes += len(url)
        elif not (fields.MEDIA_URLS in self._extras and _is_web_address(url)):
            raise bad_request(
                "media_not_inline",
                f"`{name}` must hold its media inline, in base64. This pool does not fetch addresses.",
                name,
            )

    def _refuse_unless_allowed(self, name: str) -> None:
        if name not in self._extras:
            raise unsupported([name])
        self.parts += 1


def unsupported(names: list[str]) -> Refusal:
    listed = ", ".join(f"`{name[:64]}`" for name in names[:20])
    return bad_request(
        "unsupported_field",
        f"This pool does not accept {listed}, and the answer would differ without it. "
        "Remove it, or ask an operator whether the pool can allow it.",
        names[0][:64],
    )


def _is_web_address(url: Any) -> bool:
    return type(url) is str and url.startswith(("https://", "http://"))
