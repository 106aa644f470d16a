"""LiteLLM's teams and keys, as its management API gives them. Only the fields that we use are named."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

# An empty list of models means all of them, so "none" has to be spelt out.
NO_MODELS = "no-default-models"
ALL_MODELS = "all-proxy-models"
TEAM_MODELS = "all-team-models"


def allows_all(models: list[str] | None) -> bool:
    return not models or ALL_MODELS in models or "*" in models


class Member(Struct, frozen=True):
    role: str = ""
    user_email: str | None = None


class Team(Struct, frozen=True):
    team_id: str
    models: list[str] | None
    team_alias: str | None = None
    blocked: bool | None = None
    members_with_roles: list[Member] | None = None
    rpm_limit: int | None = None
    tpm_limit: int | None = None
    max_parallel_requests: int | None = None

    @property
    def label(self) -> str:
        return self.team_alias or self.team_id


class VirtualKey(Struct, frozen=True):
    # The SHA-256 digest of its text.
    token: str
    team_id: str | None = None
    key_alias: str | None = None
    # Such as "sk-...wxyz".
    key_name: str | None = None
    models: list[str] | None = None
    allowed_routes: list[str] | None = None
    blocked: bool | None = None
    expires: datetime | None = None
    metadata: dict[str, Any] | None = None
    user_id: str | None = None
    aliases: dict[str, str] | None = None
    rpm_limit: int | None = None
    tpm_limit: int | None = None
    max_parallel_requests: int | None = None
    max_budget: float | None = None
    budget_duration: str | None = None
    spend: float | None = None

    def inheritance(self) -> dict[str, Any]:
        """What a successor needs to go on as this key does. An empty list is left out, and means the same."""
        own = ("token", "key_alias", "key_name", "blocked", "expires")
        return {name: value for name, value in asdict(self).items() if name not in own and value not in (None, [], {})}

    @property
    def label(self) -> str:
        return self.key_alias or self.key_name or self.token[:12]

    @property
    def expires_at(self) -> datetime | None:
        return self.expires and self.expires.replace(tzinfo=self.expires.tzinfo or UTC)

    @property
    def is_probe(self) -> bool:
        return bool(self.metadata and self.metadata.get("tenancy_probe") and self.expires)

    def works(self, now: datetime) -> bool:
        return not self.blocked and not (self.expires_at and self.expires_at <= now)


@dataclass(frozen=True)
class Actual:
    teams: dict[str, Team] = field(default_factory=dict)
    # By digest.
    keys: dict[str, VirtualKey] = field(default_factory=dict)
