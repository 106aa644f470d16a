from django.utils import timezone

from apps.monitoring.models import Alert, AlertKind
from apps.tenants.models import Tenant

SEEN_BY = {"{own_alert}": "OMSFPA", "{probing_alert}": "SPA"}


def make(people):
    now, alpha = timezone.now(), Tenant.objects.get(slug="alpha")
    kinds = {"own_alert": AlertKind.BUDGET, "probing_alert": AlertKind.PROBING}
    return {
        name: Alert.objects.create(kind=kind, tenant=alpha, title=name, evidence=[], raised_at=now, last_seen_at=now).pk
        for name, kind in kinds.items()
    }
