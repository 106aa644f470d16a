import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.chargeback.services.numbering import current_epoch
from apps.common.permissions import SYSTEM
from apps.gateways import reconciler
from apps.gateways.models import BUILTIN, Unadopted
from apps.gateways.services.keys import create_key
from apps.gateways.wanted import wanted_snapshot
from apps.recovery.services import begin_anew, confirm_keys
from apps.salts.models import CacheScope, SaltState
from tests.support.factories import make_litellm, make_tenant


def test_keys_are_held_until_an_operator_confirms_them_once(owner, operator):
    tenant = make_tenant(owner=owner)
    kept, doomed = (create_key(owner, tenant, name=name).key for name in ("kept", "doomed"))

    begin_anew(SYSTEM, timezone.now())
    with pytest.raises(ValidationError, match="not on the list: key-unknown"):
        confirm_keys(operator, revoke=[doomed.pk, "key-unknown"])
    assert wanted_snapshot(BUILTIN).keys == {}

    confirm_keys(operator, revoke=[doomed.pk])
    assert set(wanted_snapshot(BUILTIN).keys) == {kept.digest}
    with pytest.raises(ValidationError, match="No keys are waiting"):
        confirm_keys(operator)


def test_the_api_lists_the_keys_and_confirms_them(owner, operator, api_for):
    key, api = create_key(owner, make_tenant(owner=owner), name="leaked").key, api_for(operator)
    begin_anew(SYSTEM, timezone.now())

    assert [held["id"] for held in api.get("/api/v1/restore/").json()["keys"]] == [key.pk]
    assert api.post("/api/v1/restore/", {"revoke": [key.pk]}).status_code == 204
    assert api.get("/api/v1/restore/").json() == {"waiting": False, "backup_made_at": None, "keys": []}
    assert wanted_snapshot(BUILTIN).keys == {}


def test_the_hold_covers_keys_that_only_litellm_knows(operator):
    make_litellm("edge", observe_only=True, unadopted=Unadopted.SALT)
    CacheScope.objects.create(unadopted=True).versions.create(number=1, state=SaltState.IN_USE)

    def lets_strangers_in():
        snapshot = wanted_snapshot("edge")
        return snapshot.observe_only, snapshot.unadopted_salt is not None

    begin_anew(SYSTEM, timezone.now())
    assert lets_strangers_in() == (False, False)
    confirm_keys(operator)
    assert lets_strangers_in() == (True, True)


def test_config_versions_and_statement_numbers_start_a_new_epoch(db, redis_client):
    version, epoch = reconciler.push(), current_epoch()

    begin_anew(SYSTEM, timezone.now())

    assert reconciler.push() > version + 10**9
    assert current_epoch() > epoch
