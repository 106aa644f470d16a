"""The sample organisation's books: a trial as showback, last month issued, and this one running."""

from datetime import date
from decimal import Decimal

from apps.accounts.models import User
from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.catalog.models import Pool
from apps.chargeback import services as chargeback_services
from apps.chargeback.books import billing_months
from apps.chargeback.choices import Basis, Category, Idle, Method
from apps.chargeback.models import BillingSettings, PoolCost
from apps.chargeback.services import change_settings, set_details
from apps.common.locks import serial
from apps.demo import organisation as sample
from apps.demo.seeding import HISTORY, person
from apps.tenants.models import Tenant
from apps.tenants.services.tenants import set_cost_centre
from apps.usage import clock

# Small cards, to suit the sample's traffic.
_GPU = {"name": "L4, reserved", "category": Category.ACCELERATORS, "basis": Basis.HOURLY, "accelerators": 1}
_NODE = {"name": "Node, storage and network", "category": Category.INFRASTRUCTURE, "basis": Basis.MONTHLY}
_ON_CALL = {"name": "Share of on-call", "category": Category.STAFF, "basis": Basis.MONTHLY}
_SET_UP = {"name": "Set-up and load test", "category": Category.STAFF, "basis": Basis.ONE_TIME, "months": 12}
_COSTS = {
    sample.SHARED_POOL: ((_GPU, "0.22"), (_NODE, "18"), (_ON_CALL, "30"), (_SET_UP, "180")),
    sample.DEDICATED_POOL: ((_GPU, "0.22"), (_NODE, "18"), (_SET_UP, "120")),
}


def add_billing() -> None:
    """A later start settles the months that have ended since."""
    finance = person("finance")
    last_month = (clock.today().replace(day=1) - clock.DAY).replace(day=1)
    if BillingSettings.load().starts_on is None:
        _set_up(finance, last_month)
    for month in billing_months():
        if month.ended and month.is_open:
            chargeback_services.close(finance, month.first_day, accept_warnings=True)
        if month.ended and not month.issued:
            chargeback_services.issue(finance, month.first_day)
    # From the audit log, since a credit that was withdrawn leaves no row.
    if not Entry.objects.filter(action=Action.ADJUSTMENT_MADE).exists():
        _give_credit(finance, last_month)


@serial()
def _set_up(finance: User, last_month: date) -> None:
    start, middle = min(clock.today() - HISTORY, last_month), last_month.replace(day=16)
    details = "Example Ltd, 1 Sample Street\nfinance@example.com"
    change_settings(
        finance, starts_on=start, issuer="AI platform team", issuer_details=details, platform_cost_centre="CC-1000"
    )
    for month in billing_months():
        chargeback_services.set_showback(finance, month.first_day, month.first_day < last_month)

    shared, dedicated = (Pool.objects.get(slug=slug) for slug in (sample.SHARED_POOL, sample.DEDICATED_POOL))
    for pool in (shared, dedicated):
        for cost, amount in _COSTS[pool.slug]:
            chargeback_services.save_cost(
                finance, PoolCost(pool=pool), **cost, amount=Decimal(amount), starts_on=start.replace(day=1)
            )
    # Last month has both methods: the rate card until its middle, and then cost recovery.
    recovery = {"method": Method.COST_RECOVERY, "idle": Idle.KEPT, "capacity": Decimal("0.22")}
    chargeback_services.set_method(finance, shared, starts_on=middle, **recovery)
    # The sample's grants date from today, so they cannot say whose the pool was before.
    legal = Tenant.objects.get(slug="legal-review")
    chargeback_services.set_method(finance, dedicated, starts_on=start, method=Method.DEDICATED, tenant=legal)

    set_cost_centre(finance, Tenant.objects.get(slug="data-platform"), "CC-2450", starts_on=middle)
    support = Tenant.objects.get(slug="support-assistant")
    set_details(finance, support, contact="support-accounts@example.com", reference="PO 20417")


def _give_credit(finance: User, last_month: date) -> None:
    tenant = Tenant.objects.get(slug="code-review")
    corrects = tenant.statements.filter(month__first_day=last_month).first()
    reason = "Requests that were repeated during an engine upgrade."
    chargeback_services.adjust(finance, tenant, amount=Decimal(-3), reason=reason, corrects=corrects)
