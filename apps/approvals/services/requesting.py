"""What the people who ask can do."""

from collections.abc import Iterable
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.utils import timezone

from apps.accounts.models import User
from apps.accounts.services.notifications import notify
from apps.approvals.models import AccessRequest, NoteKind, RequestState, Revision
from apps.approvals.options import pools_open_to
from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import DataClass, ServedModel
from apps.common.locks import serial
from apps.common.permissions import Permission, require
from apps.common.slugs import first_free, slug_for
from apps.common.validation import required
from apps.tenants.models import Tenant, TenantKind


@serial()
def start_request(actor: User, **answers: Any) -> AccessRequest:
    """A draft for a new tenant."""
    request = AccessRequest.objects.create(requester=actor, owner=actor)
    save_draft(actor, request, **answers)
    return request


@serial()
def submit_for(actor: User, owner: User, *, slug: str = "", **answers: Any) -> AccessRequest:
    """An import's request, in someone else's name. It notifies nobody, since an import makes many."""
    require(actor, Permission.IMPORT_TENANTS)
    request = AccessRequest.objects.create(requester=actor, owner=owner, slug=slug)
    request.revision = _write(actor, Revision(request=request, number=1), None, answers)
    _send(actor, request, request.revision)
    return request


@serial()
def start_change(actor: User, tenant: Tenant, **answers: Any) -> AccessRequest:
    """A draft that starts from what the tenant has. With nothing changed, it asks for renewal."""
    tenant.require_owner(actor, or_holder_of=Permission.CONTROL_TENANTS)
    tenant.refresh_from_db()
    _check_changeable(tenant)
    request = AccessRequest.objects.create(
        requester=actor, owner=actor, tenant=tenant, slug=tenant.slug, is_change=True
    )
    save_draft(actor, request, **answers)
    return request


def starting_answers(source: Tenant | Revision) -> dict[str, Any]:
    if isinstance(source, Tenant):
        return source.profile() | source.terms() | {"served_models": source.granted_models()}
    rest = {"data_kinds": source.data_kinds, "preferred_pool": source.preferred_pool}
    return source.profile() | source.terms() | rest | {"served_models": list(source.served_models.all())}


@serial()
def save_draft(actor: User, request: AccessRequest, **answers: Any) -> Revision:
    """Answers that are left out stay as they were. Reviewers go on seeing the submitted revision."""
    _require_editor(actor, request)
    draft = request.draft or Revision(request=request, number=request.revisions.count() + 1)
    _write(actor, draft, draft if draft.pk else request.revision or request.tenant, answers)
    if request.state == RequestState.DRAFT:
        request.revision = draft
        request.save()
    record(actor, Action.REQUEST_DRAFTED, request, tenant=request.slug, revision=draft.number)
    return draft


def _write(actor: User, draft: Revision, earlier: Tenant | Revision | None, answers: dict[str, Any]) -> Revision:
    if kinds := answers.get("data_kinds"):
        known = {kind for data_class in DataClass.objects.all() for kind in data_class.kinds}
        if not known.issuperset(kinds):
            raise ValidationError({"data_kinds": f"Choose among: {'; '.join(sorted(known))}."})
    values = (starting_answers(earlier) if earlier else {}) | answers
    models: Iterable[ServedModel] = values.pop("served_models", ())
    if not earlier or values.get("kind") != earlier.kind:
        # Only security lifts it from a tenant that has it.
        tenant = draft.request.tenant
        values["untrusted"] = values.get("kind") == TenantKind.EXTERNAL or bool(tenant and tenant.untrusted)
    for field, value in values.items():
        setattr(draft, field, value)
    draft.author = actor
    draft.data_class = draft.data_class or draft.indicated_class
    # Related objects were loaded by the caller, so looking each up again would tell nothing.
    draft.clean_fields(exclude=[field.name for field in Revision._meta.fields if field.is_relation])
    draft.save()
    draft.served_models.set(models)
    return draft


def check_complete(request: AccessRequest, draft: Revision) -> None:
    problems = {}
    if _name_taken(request, draft.name):
        problems["name"] = "A tenant or an open request has this name. Choose another, or ask its owner to add you."
    if not draft.purpose.strip():
        problems["purpose"] = "Say what the team will use the models for."
    if not draft.data_description.strip():
        problems["data_description"] = "Say what data will be in the prompts."
    if draft.data_class is None:
        problems["data_class"] = "Choose a data class, or tick the kinds of data so that one can be worked out."
    if not (models := list(draft.served_models.all())):
        problems["served_models"] = "Choose at least one model."
    elif retired := [model.name for model in models if model.retired(timezone.localdate())]:
        problems["served_models"] = f"Leave out what has been retired: {', '.join(retired)}."
    if draft.preferred_pool and draft.preferred_pool not in pools_open_to(request.tenant):
        problems["preferred_pool"] = "That pool is not free. Choose another, or let security choose."
    if problems:
        raise ValidationError(problems)


@serial()
def submit(actor: User, request: AccessRequest) -> None:
    """Submits the draft: a first time, as an amendment, or again after a denial or withdrawal.

    Approvals belong to a revision, so those of earlier ones stop counting.
    """
    _require_editor(actor, request)
    if request.under_review and not request.draft:
        raise ValidationError("This request has been submitted already, and there is no amendment to send.")
    _send(actor, request, request.draft or save_draft(actor, request))
    notify(request.eligible_approvers(), f"{request} needs a decision", link=request.get_absolute_url())


def _send(actor: User, request: AccessRequest, draft: Revision) -> None:
    check_complete(request, draft)
    if request.tenant:
        _check_changeable(request.tenant, but_for=request)
        if request.tenant.grants.filter(created_at__gt=request.created_at).exists():
            raise ValidationError(
                "Another change has been approved since this one was started, and this would undo it. "
                "Start again from the tenant's page."
            )
    else:
        request.slug = _free_slug(request, draft.name)

    action = Action.REQUEST_AMENDED if request.under_review else Action.REQUEST_SUBMITTED
    draft.author, draft.submitted_at = actor, timezone.now()
    draft.approvers_needed = max(
        each.approvers for each in (draft.data_class, request.tenant and request.tenant.data_class) if each
    )
    draft.save(update_fields=["author", "submitted_at", "approvers_needed"])
    request.revision, request.state = draft, RequestState.SUBMITTED
    request.save()
    record(actor, action, request, tenant=request.slug, revision=draft.number, answers=starting_answers(draft))


@serial()
def answer(actor: User, request: AccessRequest, text: str) -> None:
    _require_editor(actor, request)
    if request.state != RequestState.QUESTIONED:
        raise ValidationError("No question is waiting for an answer.")
    text = required(text, "text", "Write your answer.")
    askers = [note.author for note in request.current.notes.filter(kind=NoteKind.QUESTION)]
    add_note(actor, request, NoteKind.ANSWER, text, RequestState.SUBMITTED, Action.QUESTION_ANSWERED)
    notify(askers, f"Your question on {request} is answered", body=text, link=request.get_absolute_url())


@serial()
def withdraw(actor: User, request: AccessRequest, text: str = "") -> None:
    _require_editor(actor, request)
    if not request.under_review:
        raise ValidationError("Only a request that is under review can be withdrawn.")
    add_note(actor, request, NoteKind.WITHDRAWAL, text, RequestState.WITHDRAWN, Action.REQUEST_WITHDRAWN)


@serial()
def withdraw_for_offboarding(actor: User, tenant: Tenant) -> None:
    for request in tenant.requests.under_review():
        text = "The tenant was offboarded."
        add_note(actor, request, NoteKind.WITHDRAWAL, text, RequestState.WITHDRAWN, Action.REQUEST_WITHDRAWN)


@serial()
def discard_draft(actor: User, request: AccessRequest) -> None:
    """A request that was never submitted goes with its draft."""
    _require_editor(actor, request)
    if not (draft := request.draft):
        raise ValidationError("There is no draft to discard.")
    record(actor, Action.DRAFT_DISCARDED, request, tenant=request.slug, revision=draft.number)
    unsent = AccessRequest.objects.filter(pk=request.pk, state=RequestState.DRAFT)
    unsent.update(revision=None)
    draft.delete()
    unsent.delete()


def add_note(
    actor: User, request: AccessRequest, kind: NoteKind, text: str, state: RequestState, action: Action
) -> None:
    request.current.notes.create(kind=kind, author=actor, text=text)
    request.state = state
    request.save()
    record(actor, action, request, tenant=request.slug, revision=request.current.number, text=text)


def _require_editor(actor: User, request: AccessRequest) -> None:
    request.refresh_from_db()
    if request.state == RequestState.APPROVED:
        raise ValidationError("This request has been approved. Ask for a change on the tenant's page.")
    if not request.editable_by(actor):
        raise PermissionDenied("Only the people whose request this is can do this.")


def _check_changeable(tenant: Tenant, but_for: AccessRequest | None = None) -> None:
    if tenant.offboarded:
        raise ValidationError(f"{tenant} has been offboarded. Request a new tenant instead.")
    if other := tenant.requests.under_review().exclude(pk=but_for.pk if but_for else 0).first():
        raise ValidationError(f"Request {other.pk} for {tenant} is still under review. Amend that one.")


def _name_taken(request: AccessRequest, name: str) -> bool:
    tenants = Tenant.objects.current().filter(name__iexact=name).exclude(pk=request.tenant_id or 0)
    requests = AccessRequest.objects.under_review().filter(revision__name__iexact=name).exclude(pk=request.pk)
    return tenants.exists() or requests.exists()


def _free_slug(request: AccessRequest, name: str) -> str:
    base = request.slug if request.slug and request.current.name == name else slug_for(name, "tenant")
    others = AccessRequest.objects.under_review().exclude(pk=request.pk)
    taken = {
        *Tenant.objects.filter(slug__startswith=base).values_list("slug", flat=True),
        *others.filter(slug__startswith=base).values_list("slug", flat=True),
    }
    return first_free(base, taken)
