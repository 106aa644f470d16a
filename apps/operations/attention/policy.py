from collections.abc import Iterator

from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.approvals.selectors import waiting_for
from apps.catalog.models import ServedModel
from apps.operations.attention.items import Item
from apps.salts.selectors import deadlines, salts_in_use
from apps.tenants.breaches import find_breaches
from apps.tenants.models import GroupState, SharingGroup, Tenant
from apps.tenants.services.sharing import may_approve


def to_review(user: User) -> Iterator[Item]:
    for request in waiting_for(user).select_related("revision__data_class"):
        text = f"{request.current.name}: {request.kind.lower()}, {request.current.data_class}"
        yield Item(text, reverse("request-review", args=[request.pk], query={"queue": 1}))
    for group in SharingGroup.objects.filter(state=GroupState.PROPOSED, approved_by=None):
        if may_approve(user, group):
            yield Item(f"{group}: sharing group", group.get_absolute_url())


def policy(user: User) -> Iterator[Item]:
    for breach in find_breaches():
        if not breach.exception:
            yield Item(f"{breach.tenant} is in breach. {breach.reason.text}", reverse("breaches"))
    salts, now = salts_in_use(), timezone.now()
    due = deadlines(salts)
    overdue = [slug for slug, salt in salts.items() if due.get(salt.scope_id, now) < now]
    for tenant in Tenant.objects.filter(slug__in=overdue):
        yield Item(f"The salt of {tenant} is overdue for rotation", reverse("tenant-isolation", args=[tenant.slug]))
    for model in ServedModel.objects.filter(cleared_for=None).exclude(pools=None):
        yield Item(f"{model} is not cleared for any data class", reverse("model-edit", args=[model.pk]))
