from datetime import timedelta

from django.utils import timezone

from apps.accounts.roles import Role
from apps.notifications.models import Notification
from apps.tenants.breaches import find_breaches
from apps.tenants.services import policy, sharing
from apps.tenants.services.policy import WouldBreach
from tests.support.factories import make_user


def in_days(days):
    return timezone.localdate() + timedelta(days=days)


def officer():
    return make_user("officer@example.com", Role.SECURITY)


def acknowledged(service, *args, **values):
    try:
        return service(*args, **values)
    except WouldBreach as preview:
        return service(*args, acknowledgement=preview.acknowledgement, **values)


def except_all(days=30):
    breaches = find_breaches(upcoming=True)
    return [
        policy.grant_exception(officer(), breach, until=in_days(days), reason="Hardware is on order.")
        for breach in breaches
    ]


def states():
    return [(breach.tenant.slug, breach.reason.rule, breach.state) for breach in find_breaches(upcoming=True)]


def propose(*tenants, by=None):
    slugs = [tenant.slug for tenant in tenants]
    return sharing.propose(by or tenants[0].owners[0], name="Handbook", purpose="One long prompt.", tenants=slugs)


def start_group(*tenants):
    group = propose(*tenants)
    for tenant in tenants[1:]:
        sharing.consent(tenant.owners[0], group, tenant)
    sharing.approve(officer(), group)
    return group


def told(user, words):
    return list(Notification.objects.filter(user=user, subject__contains=words))
