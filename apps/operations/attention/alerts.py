from collections.abc import Iterator

from apps.accounts.models import User
from apps.monitoring.models import Alert
from apps.operations.attention.items import Item


def unacknowledged(user: User) -> Iterator[Item]:
    for alert in Alert.objects.waiting().concerning(user):
        yield Item(alert.title, alert.get_absolute_url())
