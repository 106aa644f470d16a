from collections.abc import Iterator

from django.urls import reverse

from apps.accounts.models import User
from apps.catalog.models import Pool
from apps.chargeback.books import billing_months
from apps.chargeback.models import BillingSettings
from apps.operations.attention.items import Item
from apps.tenants.models import Grant
from apps.usage.models import WaitingRecord


def unpriced(user: User) -> Iterator[Item]:
    for pool in Pool.objects.in_service().filter(rates=None):
        yield Item(f"{pool}", reverse("rate-set", args=[pool.slug]))


def month_end(user: User) -> Iterator[Item]:
    """Months are settled in order, so only the earliest is raised."""
    if BillingSettings.load().starts_on is None and Grant.objects.live().exists():
        yield Item("Enter the pools' costs and start billing", reverse("billing-months"))
    if month := next((month for month in billing_months() if month.ended and not month.issued), None):
        yield Item(f"Close {month}" if month.is_open else f"Issue the statements for {month}", month.get_absolute_url())


def unassigned_calls(user: User) -> Iterator[Item]:
    if WaitingRecord.objects.exists():
        yield Item("Imported calls are in no figure until their team has a tenant", reverse("log-waiting"))
