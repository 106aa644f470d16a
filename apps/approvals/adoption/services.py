from collections.abc import Iterator

from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.accounts.services.invitations import ensure_all_invited
from apps.accounts.services.notifications import done_by, notify
from apps.accounts.services.people import find_person
from apps.approvals.adoption.candidates import Candidate, candidates
from apps.approvals.importing.reading.grid import tidy
from apps.approvals.models import RequestState
from apps.approvals.options import models_on_offer
from apps.approvals.services.requesting import Submission, submit_all
from apps.approvals.taken import Taken
from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import DataClass, ServedModel
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, System, require
from apps.gateways.drivers.litellm.proxies import survey
from apps.gateways.drivers.litellm.state import Actual
from apps.gateways.drivers.litellm.wanted import wanted_state
from apps.gateways.models import LiteLLM


def preview(actor: Actor, gateway: LiteLLM) -> list[Candidate]:
    require(actor, Permission.IMPORT_TENANTS)
    return _plan(gateway, _read(gateway))


def import_teams(actor: User, gateway: LiteLLM, *, owner: str, through: System | None = None) -> list[Candidate]:
    """Submits a request for each team that has none yet. It approves nothing, and changes nothing in LiteLLM.

    `owner` owns the teams for which LiteLLM names no administrator. `through` is the command, if one runs it.
    """
    require(actor, Permission.IMPORT_TENANTS)
    if not (fallback := find_person(owner)) or not fallback.is_active:
        raise ValidationError({"owner": f"Nobody here has the address {owner}. Invite them first, or name another."})
    return _store(actor, gateway, _read(gateway), fallback, through)


def _read(gateway: LiteLLM) -> Actual:
    if not gateway.pools.exists():
        raise ValidationError(f"No pool is behind {gateway}. Register its vLLM servers as pools first.")
    client = survey(gateway).any
    return Actual(client.teams(), client.keys())


def _plan(gateway: LiteLLM, actual: Actual) -> list[Candidate]:
    wanted = wanted_state(gateway)
    ours = {*wanted.keys, *(team_id for team_id, team in wanted.teams.items() if not team.adopted)}
    models = list(models_on_offer(None).filter(name__in=wanted.pool_models).values_list("name", flat=True))
    imported = {(each.team_id, each.key_digest): each.request_number for each in gateway.adoptions.all()}
    found = list(candidates(actual, models, ours, timezone.now()))
    for each in found:
        if number := imported.get((each.team_id, each.key_digest)):
            each.request, each.skipped = number, f"It was imported as request {number}."
    return found


@serial()
def _store(actor: User, gateway: LiteLLM, actual: Actual, fallback: User, through: System | None) -> list[Candidate]:
    found = _plan(gateway, actual)
    if not (new := [each for each in found if not each.skipped]):
        return found
    admins = ensure_all_invited(actor, (each.owner for each in new if each.owner))
    owners = {email: admin for email, admin in admins.items() if admin.is_active}
    requests = submit_all(actor, _submissions(gateway, new, owners, fallback))
    for each, request in zip(new, requests, strict=True):
        each.request = request.pk
        gateway.adoptions.create(
            team_id=each.team_id, key_digest=each.key_digest, label=each.label, request_number=each.request
        )
    record(through or actor, Action.TEAMS_IMPORTED, gateway, requester=actor, requests=[each.request for each in new])
    readers = [user for user in User.objects.holding(Permission.REVIEW_REQUESTS) if user != actor]
    subject = f"{len(new):,} team{' needs' if len(new) == 1 else 's need'} classifying, from the gateway {gateway}"
    # A command can name anyone as the requester, so that person hears of it too.
    named = [actor] if through else []
    link = f"{reverse('requests')}?state={RequestState.SUBMITTED}"
    notify([*readers, *named], subject, link=link, body=f"{done_by(through or actor)} The requester is {actor}.")
    return found


def _submissions(
    gateway: LiteLLM, teams: list[Candidate], owners: dict[str, User], fallback: User
) -> Iterator[Submission]:
    taken, models = Taken(), ServedModel.objects.in_bulk(field_name="name")
    # Strict, but not so strict that classifying public data would take two reviewers.
    placeholder = DataClass.objects.order_by("approvers", "-rank").first()
    for team in teams:
        # LiteLLM's aliases need not be unique.
        name = taken.free_name(" ".join(tidy(team.label).split())[:90] or "Team")
        answers = {
            "name": name,
            "purpose": _purpose(gateway, team),
            "data_description": "LiteLLM does not say, so the class is only a placeholder. Security must classify it.",
            "data_class": placeholder,
            "served_models": [models[model] for model in team.models],
            **team.limits,
        }
        yield Submission(owners.get(team.owner, fallback), answers, taken.take(name))


def _purpose(gateway: LiteLLM, team: Candidate) -> str:
    purpose = f"Imported from the LiteLLM gateway {gateway}. Working keys there: {team.keys:,}."
    if others := tidy(", ".join(team.other_names))[:1000]:
        purpose += f" It also uses {others}. If one of those stands for a model on our pools, grant that model too."
    return purpose
