from django.db.models import F, OuterRef, QuerySet

from apps.accounts.models import User
from apps.approvals.models import AccessRequest, Approval, RequestState, Revision
from apps.common.permissions import Permission
from apps.tenants.models import conflict_of_interest


def waiting_for(reviewer: User) -> QuerySet[AccessRequest]:
    """The requests that this person can move on, oldest first."""
    if not reviewer.can(Permission.REVIEW_REQUESTS):
        return AccessRequest.objects.none()
    # If someone has since approved other terms, it is this reviewer's turn again.
    answered = Approval.objects.filter(reviewer=reviewer).exclude(revision__approvals__pk__gt=F("pk"))
    return (
        AccessRequest.objects.filter(state=RequestState.SUBMITTED)
        .exclude(requester=reviewer)
        .exclude(owner=reviewer)
        .exclude(conflict_of_interest(reviewer.pk, OuterRef("tenant"), OuterRef("created_at")))
        .exclude(pk__in=Revision.objects.filter(author=reviewer).values("request"))
        .exclude(revision__in=answered.values("revision"))
        .order_by("pk")
    )
