"""What tenants' rows no longer say, replayed from the audit log: their people and their data class."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime

from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.operations.periods import Period
from apps.tenants.models import MemberRole

# Each value holds from its time until the next. An empty one is no value.
Changes = list[tuple[datetime, str]]

_OF_TENANTS = (Action.TENANT_CREATED, Action.TENANT_CHANGED, Action.MEMBER_SET, Action.MEMBER_REMOVED)
_OF_PEOPLE = (Action.PERSON_DEACTIVATED, Action.PERSON_REACTIVATED)


class History:
    def __init__(self, slugs: Collection[str], until: datetime) -> None:
        self._roles: dict[str, dict[str, Changes]] = defaultdict(lambda: defaultdict(list))
        self._classes: dict[str, Changes] = defaultdict(list)
        self._deactivations: dict[str, Changes] = defaultdict(list)
        earlier = Entry.objects.filter(time__lt=until).order_by("number")
        for entry in earlier.filter(action__in=_OF_TENANTS, tenant__in=slugs) | earlier.filter(action__in=_OF_PEOPLE):
            self._replay(entry)

    def _replay(self, entry: Entry) -> None:
        details, time = entry.details, entry.time
        match entry.action:
            case Action.TENANT_CREATED:
                self._roles[entry.tenant][details["owner"]].append((time, MemberRole.OWNER))
                self._classes[entry.tenant].append((time, details["data_class"]))
            case Action.TENANT_CHANGED if "data_class" in details["changes"]:
                self._classes[entry.tenant].append((time, details["changes"]["data_class"][1]))
            case Action.MEMBER_SET | Action.MEMBER_REMOVED:
                self._roles[entry.tenant][details["email"]].append((time, details.get("role", "")))
            case Action.PERSON_DEACTIVATED:
                self._deactivations[details["email"]].append((time, "deactivated"))
            case Action.PERSON_REACTIVATED:
                self._deactivations[details["email"]].append((time, ""))

    def data_classes(self, slug: str, period: Period) -> list[str]:
        return list(dict.fromkeys(value for _, value in _during(self._classes[slug], period)))

    def people(self, slug: str, role: MemberRole, periods: Iterable[Period]) -> list[str]:
        """Those who held the role at some moment of the periods, and were not deactivated at that moment."""
        return sorted(
            {
                email
                for period in periods
                for email, changes in self._roles[slug].items()
                for held, value in _during(changes, period)
                if value == role and self._was_active(email, held)
            }
        )

    def _was_active(self, email: str, period: Period) -> bool:
        return bool(period.without((off.start, off.end) for off, _ in _during(self._deactivations[email], period)))


def _during(changes: Changes, period: Period) -> list[tuple[Period, str]]:
    ends = [*(time for time, _ in changes[1:]), None]
    spans = ((period.clip(start, end), value) for (start, value), end in zip(changes, ends, strict=False))
    return [(span, value) for span, value in spans if span and value]
