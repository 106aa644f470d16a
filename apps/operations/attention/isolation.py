from collections.abc import Iterator

from apps.accounts.models import User
from apps.isolation.models import CheckRun
from apps.operations.attention.items import Item


def unproven(user: User) -> Iterator[Item]:
    for run in CheckRun.objects.standing_leaks().values():
        yield Item(f"Pool {run.grant.pool}: its latest check found a leak", run.get_absolute_url())
