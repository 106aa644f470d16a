"""The audit log's pages."""

import json
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any

import django_filters
from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone
from django.utils.text import capfirst

from apps.audit import exports
from apps.audit.actions import Action
from apps.audit.models import SEARCHED_TEXT, Entry
from apps.audit.verification import check_head
from apps.common.forms import DateInput
from apps.common.lists import PAGE_SIZE
from apps.common.permissions import Permission
from apps.common.validation import plausible_day
from apps.common.views import Crumb, Page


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


# Pages by entry number. Counting a large log, or skipping to a late page of it, would read all of it.


@dataclass(frozen=True)
class EntryPage:
    # Newest first.
    entries: list[Entry]
    has_newer: bool
    has_older: bool


def page_of_entries(entries: QuerySet[Entry], *, before: int | None = None, after: int | None = None) -> EntryPage:
    if after is not None:
        found = list(entries.filter(number__gt=after).order_by("number")[: PAGE_SIZE + 1])
        return EntryPage(found[:PAGE_SIZE][::-1], has_newer=len(found) > PAGE_SIZE, has_older=after > 0)
    if before is not None:
        entries = entries.filter(number__lt=before)
    found = list(entries.order_by("-number")[: PAGE_SIZE + 1])
    return EntryPage(found[:PAGE_SIZE], has_newer=before is not None, has_older=len(found) > PAGE_SIZE)


# Pages


class Position(forms.Form):
    before = forms.IntegerField(required=False, min_value=0)
    after = forms.IntegerField(required=False, min_value=0)


class AuditLog(Page):
    title = "Audit log"
    template_name = "audit/log.html"
    permission = Permission.VIEW_AUDIT

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        filters, position = EntryFilter(request.GET, Entry.objects.all()), Position(request.GET)
        # A filter that was not understood must not pass for one that matched everything.
        entries = filters.qs if filters.is_valid() else Entry.objects.none()
        refusal = ""
        if filters.is_valid() and (kind := request.GET.get("export")):
            try:
                return exports.download(entries, kind)
            except ValidationError as error:
                refusal = " ".join(error.messages)
        head, finding = check_head()
        context = self.get_context_data(
            filters=filters.form,
            page=page_of_entries(entries, **position.cleaned_data if position.is_valid() else {}),
            refusal=refusal,
            head=head,
            finding=finding,
        )
        return self.render_to_response(context)


class EntryDetail(Page):
    template_name = "audit/entry.html"
    permission = Permission.VIEW_AUDIT

    @property
    def title(self) -> str:
        return f"Entry {self.kwargs['number']}"

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Audit log", reverse("audit"))]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        entry = get_object_or_404(Entry.objects.with_previous_hash(), number=self.kwargs["number"])
        return super().get_context_data(
            entry=entry,
            details=json.dumps(entry.details, indent=2, ensure_ascii=False, sort_keys=True) if entry.details else "",
            changes=_changes(entry),
            sound=entry.hash == entry.hash_after(entry.previous_hash),
            earlier=Entry.objects.filter(number__lt=entry.number).first(),
            later=Entry.objects.filter(number__gt=entry.number).last(),
        )


def _changes(entry: Entry) -> list[tuple[str, str, str]]:
    """Each field with its old and new value, from the `{field: [old, new]}` that services record."""
    changes = entry.details.get("changes")
    pairs = changes.items() if isinstance(changes, dict) else ()
    return [
        (capfirst(name.replace("_", " ")), _in_words(pair[0]), _in_words(pair[1]))
        for name, pair in pairs
        if isinstance(pair, list) and len(pair) == 2
    ]


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if value in (None, "", []):
        return "none"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
