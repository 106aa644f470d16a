"""What security can do. Each act names the revision that the reviewer saw."""

from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction

from apps.accounts.models import User
from apps.approvals.models import AccessRequest, Approval, NoteKind, RequestState
from apps.approvals.options import unfit_grants
from apps.approvals.services.requesting import add_note
from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import DataClass
from apps.common.locks import serial
from apps.common.permissions import Permission, require
from apps.common.validation import required
from apps.gateways.services import apply_now
from apps.notifications.services import notify
from apps.tenants.services.grants import end_grant
from apps.tenants.services.tenants import Admission, Placements, admit, check_placements


@serial()
def ask(actor: User, request: AccessRequest, *, revision: int, text: str) -> None:
    _require_reviewer(actor, request, revision)
    text = required(text, "text", "Write your question.")
    add_note(actor, request, NoteKind.QUESTION, text, RequestState.QUESTIONED, Action.QUESTION_ASKED)
    notify(request.audience(), f"Security has a question on {request}", body=text, link=request.get_absolute_url())


@serial()
def deny(actor: User, request: AccessRequest, *, revision: int, text: str) -> None:
    _require_reviewer(actor, request, revision)
    text = required(text, "text", "Say why the request is denied.")
    add_note(actor, request, NoteKind.DENIAL, text, RequestState.DENIED, Action.REQUEST_DENIED)
    notify(request.audience(), f"{request} was denied", body=text, link=request.get_absolute_url())


@serial()
def approve(
    actor: User, request: AccessRequest, *, revision: int, placements: Placements, text: str, **terms: Any
) -> Approval:
    """Terms that are left out are as requested. The request is approved once enough reviewers agree on all."""
    _require_reviewer(actor, request, revision)
    if not request.accountable:
        raise ValidationError(
            "This request was filed in nobody's name. Whoever imported it, or its owner, must submit it again first."
        )
    approval = Approval(revision=request.current, reviewer=actor, **request.current.terms() | terms)
    approval.reason = required(text, "text", "Say why this class and these pools are right.")
    approval.data_class.refresh_from_db()
    approval.full_clean()
    check_placements(request.slug, approval, placements)
    earlier = next((each for each in standing_approvals(request) if each.reviewer == actor), None)
    approval.save()
    for model, pool in placements.items():
        approval.placements.create(model=model, pool=pool)

    agreeing = [each for each in standing_approvals(request) if each.agrees_with(approval)]
    details = {"revision": revision, "reason": approval.reason, "terms": approval.terms(), "pools": placements}
    if len(agreeing) >= approvers_needed(request, approval.data_class):
        record(actor, Action.REQUEST_APPROVED, request, tenant=request.slug, **details)
        _grant(request, approval, agreeing)
    elif earlier and earlier.agrees_with(approval):
        raise ValidationError("You have approved these terms already. A second person must approve them too.")
    else:
        record(actor, Action.APPROVAL_GIVEN, request, tenant=request.slug, **details)
        others = [user for user in request.eligible_approvers() if user != actor]
        notify(others, f"{request} needs a second approval", link=request.get_absolute_url())
    return approval


def standing_approvals(request: AccessRequest) -> list[Approval]:
    """Each reviewer's latest on the current revision, if they could still give it today."""
    approvals = request.current.approvals.filter(reviewer__in=request.eligible_approvers())
    loaded = approvals.select_related("reviewer", "data_class").prefetch_related(
        "placements__model", "placements__pool"
    )
    return list({approval.reviewer_id: approval for approval in loaded}.values())


def approvers_needed(request: AccessRequest, decided: DataClass | None = None) -> int:
    """By the strictest class in play, so that one reviewer cannot lower the class to do without a second."""
    classes = [decided, request.current.data_class, request.tenant.data_class if request.tenant else None]
    return max([request.current.approvers_needed, *(each.approvers for each in classes if each)])


def _grant(request: AccessRequest, approval: Approval, agreeing: list[Approval]) -> None:
    admission = Admission(
        slug=request.slug,
        owner=request.owner,
        profile=request.current,
        terms=approval,
        placements=approval.pools(),
        approvers=[each.reviewer for each in agreeing],
        reason="\n".join(dict.fromkeys(each.reason for each in agreeing)),
        request_number=request.pk,
        requester=request.accountable or request.requester,
    )
    lines = [approval.reason]
    if unfit := unfit_grants(request, approval):
        for each in unfit:
            end_grant(approval.reviewer, each.grant, f"Not fit for the terms of request {request.pk}")
            lines.append(f"{each.grant} has ended. {each.why}")
        # Whoever hears of the approval may send the new data, so this does not wait for a free worker.
        transaction.on_commit(lambda: apply_now(request.tenant))
    request.tenant, request.state = admit(approval.reviewer, admission), RequestState.APPROVED
    request.save()
    notify(request.audience(), f"{request} was approved", body="\n".join(lines), link=request.get_absolute_url())


def require_impartial(actor: User, request: AccessRequest) -> None:
    if actor in request.parties():
        raise PermissionDenied("This request is your own, or from a tenant that you have been in. A colleague decides.")


def _require_reviewer(actor: User, request: AccessRequest, revision: int) -> None:
    require(actor, Permission.REVIEW_REQUESTS)
    request.refresh_from_db()
    require_impartial(actor, request)
    if not request.under_review:
        raise ValidationError(f"This request is {request.state} already, so nothing was changed.")
    if request.current.number != revision:
        raise ValidationError(f"It was amended while you read it. Read revision {request.current.number} first.")
