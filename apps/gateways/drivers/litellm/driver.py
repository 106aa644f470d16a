from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.views.decorators.debug import sensitive_variables

from apps.common.errors import Unavailable
from apps.common.locks import lock
from apps.gateways.drivers.builtin import BuiltinDriver
from apps.gateways.drivers.litellm import sync
from apps.gateways.drivers.litellm.client import LAG_ADVICE, once_shown
from apps.gateways.drivers.litellm.proxies import survey
from apps.gateways.drivers.litellm.state import TEAM_MODELS
from apps.gateways.drivers.litellm.wanted import allowed_routes, wanted_state
from apps.gateways.models import Key, LiteLLM
from apps.tenants.models import Tenant
from tenancy_gateway.snapshot import key_digest


@dataclass(frozen=True)
class LiteLLMDriver(BuiltinDriver):
    """The plug-in follows the snapshot as a built-in replica does. This adds what LiteLLM itself must know."""

    def settle(self, tenants: Sequence[Tenant] | None) -> None:
        with self._in_charge() as gateway:
            if tenants is None:
                sync.settle_all(gateway)
            else:
                sync.settle_tenants(gateway, tenants)

    @sensitive_variables()
    def create_key(self, key: Key, secret: str, like: Key | None) -> None:
        with self._in_charge() as gateway:
            client = sync.settle_tenants(gateway, [key.tenant]).any
            wanted = wanted_state(gateway, [key.tenant])
            earlier = client.key(like.digest) if like else None
            values: dict[str, Any] = {
                "team_id": wanted.keys[key.digest].team_id,
                # A successor may use no more models than the key that it replaces.
                "models": earlier.models if earlier and earlier.models else [TEAM_MODELS],
                "allowed_routes": list(wanted.routes),
            }
            if earlier and key.adopted:
                # Its callers may use other providers too, under the routes and limits that LiteLLM gave it.
                values = earlier.inheritance()
            client.post("/key/generate", {"key": secret, "key_alias": f"{key.tenant.slug}-{key.pk}", **values})
            # It answers 200 to much that it ignores.
            made = once_shown(lambda: client.key(key.digest))
            reach = [name for name in ("team_id", "models", "allowed_routes") if name in values]
            if not made:
                raise Unavailable(f"LiteLLM at {client.url} accepted the key but does not show it. {LAG_ADVICE}")
            if any(getattr(made, name) != values[name] for name in reach):
                raise Unavailable(f"LiteLLM at {client.url} accepted the key but does not show it as it was sent.")

    @contextmanager
    def admitting(self, probe_keys: Sequence[str], model: str, lifetime: timedelta) -> Iterator[None]:
        """In no team, since a check comes before the team may use the model."""
        gateway = self._registered()
        if gateway.observe_only:
            raise Unavailable(sync.OBSERVING)
        proxies = survey(gateway)
        proxies.require_sound()
        values = {
            "models": [model],
            "allowed_routes": allowed_routes(gateway),
            "duration": f"{lifetime.total_seconds():.0f}s",
            "metadata": {"tenancy_probe": True},
        }
        try:
            for secret in probe_keys:
                proxies.any.post("/key/generate", {"key": secret, **values})
            # Until then LiteLLM would refuse them, and the check would say nothing.
            if not once_shown(lambda: all(proxies.any.key(key_digest(secret)) for secret in probe_keys)):
                raise Unavailable(f"LiteLLM accepted a check's keys but does not show them. {LAG_ADVICE}")
            yield
        finally:
            # They expire by themselves, and a verdict must not be lost to a failed clean-up.
            with suppress(Unavailable):
                for secret in probe_keys:
                    sync.remove_key(key_digest(secret), proxies)

    @contextmanager
    def _in_charge(self) -> Iterator[LiteLLM]:
        with lock(f"litellm {self.name}"):
            yield self._registered()

    def _registered(self) -> LiteLLM:
        if gateway := LiteLLM.objects.filter(name=self.name).first():
            return gateway
        raise Unavailable("It is no longer registered, so nothing is changed there.")
