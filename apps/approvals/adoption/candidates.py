"""Which of LiteLLM's teams and keys would become requests. It does no I/O."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from apps.gateways.drivers.litellm.state import TEAM_MODELS, Actual, Team, allows_all

LARGEST_LIMIT = 2**31 - 1


@dataclass
class Candidate:
    """A team, or a key that has none."""

    label: str
    team_id: str
    key_digest: str
    keys: int
    # Those on our pools.
    models: list[str]
    # The e-mail address of the team's administrator, if LiteLLM has one.
    owner: str = ""
    limits: dict[str, int] = field(default_factory=dict)
    # Why it becomes no request.
    skipped: str = ""
    request: int | None = None
    # Other providers' models, or aliases and access groups that may stand for ours.
    other_names: list[str] = field(default_factory=list)


def candidates(actual: Actual, pool_models: Sequence[str], ours: Container[str], now: datetime) -> Iterator[Candidate]:
    """`ours` holds the ids of the teams that we made, and the digests of the keys that we issued."""
    keys = [key for key in actual.keys.values() if key.works(now) and not key.is_probe and key.token not in ours]
    counts = Counter(key.team_id for key in keys)
    for team in actual.teams.values():
        if team.team_id not in ours:
            models = _among(team.models, pool_models)
            skipped = "It is blocked in LiteLLM." if team.blocked else _unless_used(models)
            yield Candidate(
                team.label,
                team.team_id,
                "",
                counts[team.team_id],
                models,
                _admin(team),
                _limits(team),
                skipped,
                other_names=_others(team.models, pool_models),
            )
    for key in keys:
        if not key.team_id:
            models = _among([name for name in key.models or () if name != TEAM_MODELS], pool_models)
            yield Candidate(
                f"Key {key.label}",
                "",
                key.token,
                1,
                models,
                skipped=_unless_used(models),
                other_names=_others(key.models, pool_models),
            )


def _among(allowed: list[str] | None, pool_models: Sequence[str]) -> list[str]:
    if allows_all(allowed):
        return list(pool_models)
    return [name for name in pool_models if any(fnmatchcase(name, pattern) for pattern in allowed or ())]


def _others(allowed: list[str] | None, pool_models: Sequence[str]) -> list[str]:
    return [] if allows_all(allowed) else [name for name in allowed or () if name not in (*pool_models, TEAM_MODELS)]


def _unless_used(models: list[str]) -> str:
    return "" if models else "It may use no model on our pools."


def _admin(team: Team) -> str:
    for member in team.members_with_roles or ():
        if member.role == "admin" and member.user_email:
            try:
                validate_email(member.user_email)
            except ValidationError:
                continue
            return member.user_email
    return ""


def _limits(team: Team) -> dict[str, int]:
    limits = {
        "requests_per_minute": team.rpm_limit,
        "tokens_per_minute": team.tpm_limit,
        "concurrent_requests": team.max_parallel_requests,
    }
    return {name: min(limit, LARGEST_LIMIT) for name, limit in limits.items() if limit and limit > 0}
