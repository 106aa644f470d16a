"""The edits to the catalogue that can put tenants in breach. Each raises `WouldBreach` until that is acknowledged.

Each works on a copy of its own, so that the caller's object never holds values that were not saved.
"""

from collections.abc import Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.views.decorators.debug import sensitive_variables

from apps.catalog import engine_keys
from apps.catalog import services as catalog_services
from apps.catalog.models import DataClass, Pool, ServedModel
from apps.common.permissions import Actor, Permission, require
from apps.tenants.models import Tenant
from apps.tenants.services.guard import Change, guarded, rehearse


def change_data_class(actor: Actor, data_class: DataClass, *, acknowledgement: str = "", **values: Any) -> DataClass:
    require(actor, Permission.SET_POLICY)

    def change(affected: Sequence[str]) -> DataClass:
        return catalog_services.save_data_class(
            actor, DataClass.objects.get(pk=data_class.pk), affected=affected, **values
        )

    return guarded(actor, change, acknowledgement)


def change_model(actor: Actor, model: ServedModel, *, acknowledgement: str = "", **values: Any) -> ServedModel:
    require(actor, Permission.SET_POLICY)

    def change(affected: Sequence[str]) -> ServedModel:
        return catalog_services.save_model(actor, ServedModel.objects.get(pk=model.pk), affected=affected, **values)

    return guarded(actor, change, acknowledgement)


def change_pool(actor: Actor, pool: Pool, *, acknowledgement: str = "", **values: Any) -> Pool:
    require(actor, Permission.MANAGE_POOLS)

    def change(affected: Sequence[str]) -> Pool:
        changed = catalog_services.change_pool(actor, Pool.objects.get(pk=pool.pk), affected=affected, **values)
        _check_occupancy(changed)
        return changed

    return guarded(actor, change, acknowledgement)


@sensitive_variables("api_key")
def set_endpoints(
    actor: Actor, pool: Pool, *, urls: Sequence[str], api_key: str = "", acknowledgement: str = ""
) -> Pool:
    """Also replaces the engines' API key, once every one of them has accepted the new key."""
    require(actor, Permission.MANAGE_POOLS)
    readings = catalog_services.read_replacements(pool, urls, api_key)

    def with_key(version: int | None) -> Change[Pool]:
        return lambda affected: catalog_services.save_endpoints(
            actor, Pool.objects.get(pk=pool.pk), readings, version, affected=affected
        )

    if not api_key:
        return guarded(actor, with_key(None), acknowledgement)
    # Vault keeps only so many versions, so previews must not push out the one in use.
    rehearse(with_key(None), acknowledgement)
    return guarded(actor, with_key(engine_keys.write(pool.slug, api_key)), acknowledgement)


def _check_occupancy(pool: Pool) -> None:
    """No acknowledgement gets past this: gateways would drop a shared pool's protections on the label's word."""
    tenants = Tenant.objects.filter(pk__in=pool.grants.current().values("tenant"))
    if not pool.shared and (count := tenants.count()) > 1:
        names = ", ".join(tenant.name for tenant in tenants[:10]) + (", …" if count > 10 else "")
        message = (
            f"{count:,} tenants run in this pool's process ({names}), so it is shared whatever it runs on. "
            "Move all but one of them first."
        )
        raise ValidationError({"boundary": message})
