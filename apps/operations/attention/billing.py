from collections.abc import Iterator

from django.urls import reverse

from apps.accounts.models import User
from apps.catalog.models import Pool
from apps.operations.attention.items import Item


def unpriced(user: User) -> Iterator[Item]:
    for pool in Pool.objects.filter(rates=None):
        yield Item(f"{pool}", reverse("rate-set", args=[pool.slug]))


def month_end(user: User) -> Iterator[Item]:
    yield from ()
