from datetime import date, datetime, time
from typing import Any

import django_filters
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.audit.actions import Action
from apps.audit.models import SEARCHED_TEXT, Entry
from apps.common.forms import DateInput
from apps.common.validation import plausible_day


def _actions_by_subject() -> list[tuple[str, list[tuple[str, str]]]]:
    groups: dict[str, list[tuple[str, str]]] = {}
    for value, label in Action.choices:
        groups.setdefault(value.partition(".")[0].replace("_", " ").capitalize(), []).append((value, label))
    return sorted(groups.items())


class EntryFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Search", method="search", max_length=200)
    action = django_filters.ChoiceFilter(label="What", choices=_actions_by_subject())
    tenant = django_filters.CharFilter(label="Tenant's short name", method="of_tenant", max_length=50)
    person = django_filters.CharFilter(label="Who", method="by_person", max_length=254)
    since = django_filters.DateFilter(label="From", method="from_day", widget=DateInput, validators=[plausible_day])
    until = django_filters.DateFilter(label="To", method="to_day", widget=DateInput, validators=[plausible_day])

    def filter_queryset(self, queryset: QuerySet[Entry]) -> Any:
        return super().filter_queryset(queryset.alias(text=SEARCHED_TEXT))

    def search(self, entries: Any, _: str, value: str) -> QuerySet[Entry]:
        """Every word somewhere in the entry, or the whole phrase in the name of its action."""
        words = Q(*(Q(text__icontains=word) for word in value.split()))
        named = [action for action, label in Action.choices if value.lower() in label.lower()]
        return entries.filter(words | Q(action__in=named))

    def of_tenant(self, entries: QuerySet[Entry], _: str, value: str) -> QuerySet[Entry]:
        return entries.filter(tenant=value.lower())

    def by_person(self, entries: Any, _: str, value: str) -> QuerySet[Entry]:
        # The second implies the first, which has the index.
        return entries.filter(text__icontains=value, actor__icontains=value)

    def from_day(self, entries: QuerySet[Entry], _: str, day: date) -> QuerySet[Entry]:
        return entries.filter(time__gte=timezone.make_aware(datetime.combine(day, time.min)))

    def to_day(self, entries: QuerySet[Entry], _: str, day: date) -> QuerySet[Entry]:
        return entries.filter(time__lte=timezone.make_aware(datetime.combine(day, time.max)))
