"""What security decides about the catalogue.

Pages and the API change what exists through apps.tenants.services.catalog, which finds who is `affected`.
"""

from collections.abc import Sequence
from typing import Any

from django.urls import reverse

from apps.accounts.services.people import alert_security
from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import DataClass, ServedModel
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.validation import require_plausible, save_changes


@serial()
def save_data_class(actor: Actor, data_class: DataClass, *, affected: Sequence[str] = (), **values: Any) -> DataClass:
    require(actor, Permission.SET_POLICY)
    if changes := save_changes(data_class, values):
        record(actor, Action.DATA_CLASS_SAVED, data_class, changes=changes, affected=affected)
        if actor.pk:
            alert_security(actor, f"The data class {data_class} was changed", link=reverse("data-classes"))
    return data_class


@serial()
def save_model(actor: Actor, model: ServedModel, *, affected: Sequence[str] = (), **values: Any) -> ServedModel:
    require(actor, Permission.SET_POLICY)
    if (retires_on := values.get("retires_on")) and retires_on != model.retires_on:
        require_plausible(retires_on, "retires_on")
    if changes := save_changes(model, values):
        record(actor, Action.MODEL_SAVED, model, changes=changes, affected=affected)
    return model
