import msgspec
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.views.decorators.debug import sensitive_variables

from apps.accounts.models import User
from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import Endpoint, Pool
from apps.catalog.services import preflight
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Actor, Permission, require
from apps.common.validation import required
from apps.notifications.services import notify
from apps.operations.releases.models import DECISIONS, Release, ReleaseState, Review, Sighting, fingerprint_of
from tenancy_probe.preflight import EngineFacts


@serial()
def notice_releases() -> None:
    """From what the catalogue last read of each endpoint. It calls no engine."""
    running, seen = Sighting.objects.filter(staging=False, gone_at=None), []
    for endpoint in Endpoint.objects.select_related("pool"):
        release, pool = _release_of(endpoint.engine), endpoint.pool
        new_to_pool = not running.filter(release=release, pool=pool).exists()
        seen.append(_sight(release, endpoint.url, endpoint.engine, pool, staging=False).pk)
        if not new_to_pool:
            continue
        record(SYSTEM, Action.RELEASE_NOTICED, release, pool=pool.slug, version=release.version, state=release.state)
        if release.state != ReleaseState.SIGNED_OFF:
            status = "was rejected" if release.state == ReleaseState.REJECTED else "is not reviewed"
            _tell(Permission.REVIEW_REQUESTS, release, f"Pool {pool} runs {release}, which {status}")
    running.exclude(pk__in=seen).update(gone_at=timezone.now())


@sensitive_variables("api_key")
def read_staging(actor: Actor, *, url: str, api_key: str = "", pool: Pool | None = None) -> Release:
    """The key is used for this one reading, and kept nowhere."""
    require(actor, Permission.MANAGE_POOLS)
    try:
        # As for a pool of its own, so an address that is in production is refused.
        ((url, facts),) = preflight(Pool(), [url], api_key).items()
    except ValidationError as error:
        raise ValidationError({"url": error.messages}) from None
    return record_staging(actor, url=url, facts=facts, pool=pool)


@serial()
def record_staging(actor: Actor, *, url: str, facts: EngineFacts, pool: Pool | None = None) -> Release:
    require(actor, Permission.MANAGE_POOLS)
    if not facts.routes:
        problem = "This engine does not list its routes, so there is nothing to compare."
        raise ValidationError({"url": f"{problem} Restart it without --disable-fastapi-docs."})
    release = _release_of(facts)
    is_news = not release.sightings.exists()
    _sight(release, url, facts, pool, staging=True)
    record(actor, Action.RELEASE_STAGED, release, url=url, version=release.version, pool=pool and pool.slug)
    if is_news:
        _tell(Permission.REVIEW_REQUESTS, release, f"{release} is on staging, and waits for a review")
    return release


@serial()
def review(user: User, release: Release, *, decision: str, note: str) -> Review:
    """A later review overturns an earlier one, as when an advisory comes out. Neither opens or closes a route."""
    require(user, Permission.REVIEW_REQUESTS)
    note = required(note, "note", "Say what you read, and why you decided so.")
    release = Release.objects.get(pk=release.pk)
    if decision not in dict(DECISIONS):
        raise ValidationError({"decision": "Sign the release off, or reject it."})
    if decision == release.state:
        raise ValidationError(f"This release is {release.get_state_display().lower()} already.")
    baseline, comparison = release.baseline, release.comparison
    done = release.reviews.create(decision=decision, baseline=baseline, reviewer=user, note=note)
    release.state = decision
    release.save(update_fields=["state"])
    record(
        user,
        Action.RELEASE_REVIEWED,
        release,
        decision=decision,
        note=note,
        fingerprint=release.fingerprint,
        compared_with=baseline,
        added=[route.name for route in comparison.added],
        removed=[route.name for route in comparison.removed],
    )
    _tell(Permission.MANAGE_POOLS, release, f"{release} is {release.get_state_display().lower()}", note)
    return done


def _release_of(facts: EngineFacts) -> Release:
    described = {"version": facts.version, "routes": sorted(set(facts.routes))}
    return Release.objects.get_or_create(fingerprint=fingerprint_of(facts), defaults=described)[0]


def _sight(release: Release, url: str, facts: EngineFacts, pool: Pool | None, *, staging: bool) -> Sighting:
    read = {"facts": msgspec.to_builtins(facts), "gone_at": None}
    return Sighting.objects.update_or_create(release=release, url=url, staging=staging, pool=pool, defaults=read)[0]


def _tell(permission: Permission, release: Release, subject: str, body: str = "") -> None:
    notify(User.objects.holding(permission), subject, body=body, link=release.get_absolute_url())
