from collections.abc import Iterator

from apps.accounts.models import User
from apps.operations.attention.items import Item


def unacknowledged(user: User) -> Iterator[Item]:
    yield from ()
