import pytest

from apps.accounts.roles import Role
from apps.approvals import services
from tests.support.factories import answers, make_pool, make_user


@pytest.fixture
def pool(db):
    return make_pool()


@pytest.fixture
def second(db):
    return make_user("second@example.com", Role.SECURITY)


@pytest.fixture
def draft(owner, pool):
    return services.start_request(owner, **answers())


@pytest.fixture
def submitted(owner, draft):
    services.submit(owner, draft)
    return draft
