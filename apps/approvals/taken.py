from itertools import count

from apps.approvals.models import AccessRequest
from apps.common.validation import first_free, slug_for
from apps.tenants.models import Tenant, TenantState


class Taken:
    """The names and short names of tenants and open requests, from two queries. Names ignore letter case."""

    def __init__(self, but_for: AccessRequest | None = None) -> None:
        others = AccessRequest.objects.under_review().exclude(pk=but_for.pk if but_for else 0)
        held = [
            *Tenant.objects.values_list("slug", "name", "state"),
            *others.values_list("slug", "revision__name", "state"),
        ]
        self._slugs = {slug for slug, _, _ in held}
        self._names = {name.lower() for _, name, state in held if state != TenantState.OFFBOARDED}

    def has_name(self, name: str) -> bool:
        return name.lower() in self._names

    def free_name(self, base: str) -> str:
        names = (base if number == 1 else f"{base} ({number})" for number in count(1))
        return next(name for name in names if not self.has_name(name))

    def take(self, name: str, preferred_slug: str = "") -> str:
        """Returns the short name that goes with it."""
        slug = first_free(preferred_slug or slug_for(name, "tenant"), self._slugs)
        self._slugs.add(slug)
        self._names.add(name.lower())
        return slug
