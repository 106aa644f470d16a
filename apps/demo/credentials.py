"""demo.json: keys and tokens for scripts. They stay the same from start to start while they work."""

import json
import os
from pathlib import Path
from typing import Any

from django.conf import settings
from django.utils import timezone

from apps.accounts.models import ApiToken, User
from apps.accounts.secrets import digest
from apps.accounts.services.tokens import create_token
from apps.demo import organisation as sample
from apps.demo.seeding import person, slug_of
from apps.gateways.models import Key
from apps.gateways.services import create_key, revoke_key
from apps.tenants.models import Tenant, TenantState
from tenancy_gateway.snapshot import key_digest

NAME = "demo.json"
ROLES = ("security", "finance", "operator", "auditor")


def write_credentials(path: Path) -> None:
    earlier = _read(path)
    known = {entry["slug"]: entry for entry in earlier.get("tenants", [])}
    slugs = [slug_of(team) for team in sample.TEAMS]
    live = Tenant.objects.filter(state=TenantState.LIVE).in_bulk(slugs, field_name="slug")
    tenants = [live[slug] for slug in slugs if slug in live and any(owner.is_active for owner in live[slug].owners)]
    document = {
        "portal_url": settings.PORTAL_URL,
        "gateway_url": settings.GATEWAY_URL,
        "model": _model_in_common(),
        "tenants": [_tenant_entry(tenant, known.get(tenant.slug, {})) for tenant in tenants],
        "tokens": {role: _token(person(role), earlier.get("tokens", {}).get(role, "")) for role in ROLES},
    }
    partial = path.with_suffix(".partial")
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(document, file, indent=2)
    partial.replace(path)


def _read(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_text())
    except (FileNotFoundError, ValueError):
        return {}


def _model_in_common() -> str:
    # The second team asks for one model only, and the first for that one too.
    return Tenant.objects.get(slug=slug_of(sample.TEAMS[1])).grants.earliest("pk").model.name


def _tenant_entry(tenant: Tenant, earlier: dict[str, str]) -> dict[str, str]:
    owner = next(owner for owner in tenant.owners if owner.is_active)
    key = earlier.get("key", "")
    if not Key.objects.active().filter(digest=key_digest(key)).exists():
        for lost in tenant.keys.active().filter(name=NAME):
            revoke_key(owner, lost, f"No longer in {NAME}")
        key = create_key(owner, tenant, name=NAME).secret
    return {"slug": tenant.slug, "key": key, "owner_token": _token(owner, earlier.get("owner_token", ""))}


def _token(user: User, earlier: str) -> str:
    usable = ApiToken.objects.filter(user=user, revoked_at=None, expires_at__gt=timezone.now())
    if not user.is_active or usable.filter(digest=digest(earlier)).exists():
        return earlier
    return create_token(user, name=NAME)[1]
