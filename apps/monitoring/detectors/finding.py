from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.utils import dateformat, timezone


@dataclass(frozen=True)
class Finding:
    """A condition that holds now."""

    title: str
    advice: str
    evidence: list[tuple[str, str]]
    memo: dict[str, Any] = field(default_factory=dict)


def when(moment: datetime) -> str:
    """With its zone, since evidence is stored as text and sent by e-mail."""
    return dateformat.format(moment.astimezone(timezone.get_default_timezone()), "j M Y, H:i T")
