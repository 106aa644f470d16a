from typing import Any

from django.urls import reverse

from apps.accounts.models import SignInPolicy
from apps.accounts.services.alerts import alert_security
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.validation import save_changes

FIELDS = ("require_second_factor", "admit_everyone", "token_lapse_days")


@serial()
def set_policy(actor: Actor, **values: Any) -> SignInPolicy:
    require(actor, Permission.MANAGE_PEOPLE)
    policy, _ = SignInPolicy.objects.get_or_create()
    if changes := save_changes(policy, values):
        record(actor, Action.SIGN_IN_POLICY_CHANGED, policy, changes=changes)
        alert_security(actor, "The sign-in policy has changed", link=reverse("single-sign-on"))
    return policy
