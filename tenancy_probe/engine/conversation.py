"""The chat template: messages in, prompt tokens out."""

import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec

from tenancy_probe.engine import tokens

Content = str | list[dict[str, Any]] | None


class Message(msgspec.Struct):
    role: str
    content: Content = None


def render(messages: Sequence[Message], tools: Sequence[object] | None = None) -> list[int]:
    turns = [(message.role, _text(message.content)) for message in messages]
    if tools:
        turns.insert(0, ("tools", msgspec.json.encode(tools).decode()))
    return tokens.encode("".join(f"<{role}\n{text}>\n" for role, text in turns) + "<assistant\n")


def _text(content: Content) -> str:
    if isinstance(content, list):
        return "\n".join(_part_text(part) for part in content)
    return content or ""


def _part_text(part: dict[str, Any]) -> str:
    if isinstance(text := part.get("text"), str):
        return text
    # An image or other part counts as a few tokens that depend on its content. Nothing is fetched.
    return hashlib.sha256(msgspec.json.encode(part)).hexdigest()
