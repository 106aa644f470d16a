"""One proxy's management API, and the fields that we use of its teams and keys.

Every failure leaves as `Unavailable`, in words that hold no secret.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from typing import Any, TypeVar

import msgspec
import requests
from django.views.decorators.debug import sensitive_variables
from msgspec import Struct
from msgspec.structs import asdict

from apps.common.errors import Unavailable
from tenancy_gateway.litellm.bundle import STATUS_PATH

# An empty list of models means all of them, so "none" has to be spelt out.
NO_MODELS = "no-default-models"
ALL_MODELS = "all-proxy-models"
TEAM_MODELS = "all-team-models"
T = TypeVar("T")

# The most that LiteLLM allows.
PAGE_SIZE = 100
CONNECT_SECONDS, REPLY_SECONDS = 2, 10
# LiteLLM may read from a replica of its database, which shows a write only some time later.
LAG_SECONDS = 10.0
LAG_ADVICE = "If it reads from a replica of its database, check how far behind that is."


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


class TimedOut(Unavailable):
    pass


class _Keys(msgspec.Struct):
    keys: list[VirtualKey]
    total_pages: int


class _Teams(msgspec.Struct):
    teams: list[Team]
    total_pages: int


class Readiness(msgspec.Struct):
    db: str | None = None
    litellm_version: str = ""


class Plugin(msgspec.Struct):
    gateway: str
    proxy: str
    problem: str


def once_shown(read: Callable[[], T], is_shown: Callable[[T], object] = bool) -> T:
    """Reads until a write shows, or it has had its time. Returns the last reading."""
    deadline, pause = time.monotonic() + LAG_SECONDS, 0.05
    while not is_shown(reading := read()) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(2 * pause, 0.5)
    return reading


@dataclass(frozen=True)
class Client:
    url: str
    master_key: str = field(repr=False)

    def version(self) -> str:
        """It also shows that this is a LiteLLM with a database, and that the key may manage it."""
        readiness = self.get("/health/readiness/details", Readiness)
        if readiness.db != "connected":
            raise Unavailable(f"LiteLLM at {self.url} has no database, where teams and keys live. Set DATABASE_URL.")
        self.get("/v2/team/list", _Teams, page_size=1)
        return readiness.litellm_version

    def plugin(self) -> Plugin | None:
        reply = self._send("GET", STATUS_PATH)
        return None if reply.status_code == 404 else self._decode(reply, STATUS_PATH, Plugin)

    def teams(self, **filters: str) -> dict[str, Team]:
        pages = self._pages("/v2/team/list", _Teams, page_size=PAGE_SIZE, sort_by="team_id", **filters)
        return {team.team_id: team for page in pages for team in page.teams}

    def keys(self, **filters: str) -> dict[str, VirtualKey]:
        pages = self._pages("/key/list", _Keys, size=PAGE_SIZE, sort_by="token", return_full_object="true", **filters)
        return {key.token: key for page in pages for key in page.keys}

    def key(self, digest: str) -> VirtualKey | None:
        # Not /key/info, which goes on describing a key that has been deleted.
        return self.keys(key_hash=digest).get(digest)

    @sensitive_variables()
    def post(self, path: str, body: dict[str, Any], *, may_be_gone: bool = False) -> None:
        if body.get("models") == []:
            raise ValueError(f"An empty model list was about to go to {path}, where it would allow every model.")
        reply = self._send("POST", path, json=body)
        if not (may_be_gone and reply.status_code == 404):
            self._decode(reply, path, dict)

    def get(self, path: str, shape: type[T], **query: str | int) -> T:
        return self._decode(self._send("GET", path, params=query), path, shape)

    def _pages(self, path: str, shape: type[_Keys | _Teams], **query: str | int) -> Iterator[Any]:
        for number in count(1):
            page = self.get(path, shape, page=number, **query)
            yield page
            if number >= page.total_pages:
                return

    @sensitive_variables()
    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        try:
            return requests.request(
                method,
                self.url + path,
                headers={"Authorization": f"Bearer {self.master_key}"},
                timeout=(CONNECT_SECONDS, REPLY_SECONDS),
                # A redirect could lead a new key's text to another host.
                allow_redirects=False,
                **options,
            )
        except requests.RequestException as error:
            failure = TimedOut if isinstance(error, requests.Timeout) else Unavailable
            raise failure(
                f"LiteLLM at {self.url} is not answering ({type(error).__name__}). "
                "Check that it runs and can be reached."
            ) from None

    @sensitive_variables()
    def _decode(self, reply: requests.Response, path: str, shape: type[T]) -> T:
        # The body is never quoted: LiteLLM's errors can repeat the key that was sent.
        if reply.status_code == 403 and b"Custom API key values are disabled" in reply.content:
            raise Unavailable(
                f"LiteLLM at {self.url} has disable_custom_api_keys on, so it takes none of the keys that are made "
                "here for tenants and checks. Switch that off in its general_settings, or under UI Settings."
            )
        if reply.status_code in (401, 403):
            raise Unavailable(
                f"LiteLLM at {self.url} refuses the master key on {path}. Give the one that it runs with."
            )
        if reply.status_code != 200:
            raise Unavailable(
                f"LiteLLM at {self.url} answered {path} with status {reply.status_code}. Check that this is the "
                "proxy's own address and a version that we support, and look at its log."
            )
        try:
            return msgspec.json.decode(reply.content, type=shape)
        except msgspec.DecodeError as error:
            raise Unavailable(f"LiteLLM at {self.url} gave an unexpected reply to {path}: {error}.") from None
