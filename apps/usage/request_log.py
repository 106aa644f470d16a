"""The raw records, for the few who may see them. Every look is audited."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import django_filters
from django import forms
from django.core.exceptions import ValidationError
from django.db import OperationalError, connection, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema_field
from psycopg.errors import QueryCanceled

from apps.accounts.models import User
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.permissions import Permission, require
from apps.usage.models import Record
from apps.usage.services import EARLIEST
from tenancy_gateway.record import Outcome

USUAL_PERIOD = timedelta(days=1)
# Only the time and the tenant have an index, so any other filter reads all of the period.
LONGEST_PERIOD = timedelta(days=7)
LONGEST_FOR_A_TENANT = timedelta(days=31)

FLAGS = {
    "own-salt": ("Sent its own salt", Q(sent_salt=True)),
    "estimated": ("Estimated", Q(estimated=True)),
    "unmetered": ("Unmetered", Q(input_tokens=None) | Q(output_tokens=None)),
    "no-tenant": ("No known key", Q(tenant="")),
    "check": ("Made by a check", Q(probe=True)),
    "not-check": ("Not made by a check", Q(probe=False)),
}


def position_of(record: Record) -> str:
    return f"{record.time.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}_{record.id}"


class PositionField(forms.CharField):
    widget = forms.HiddenInput

    def to_python(self, value: Any) -> Any:
        if not value:
            return None
        try:
            time, record_id = value.split("_")
            return datetime.strptime(time, "%Y-%m-%dT%H:%M:%S.%fZ").replace(tzinfo=UTC), UUID(record_id)
        except ValueError:
            raise ValidationError("This is not a place in the log. Search again from the start.") from None


class Before(django_filters.CharFilter):
    field_class = PositionField

    def filter(self, qs: QuerySet[Record], value: tuple[datetime, UUID] | None) -> QuerySet[Record]:
        if not value:
            return qs
        time, record_id = value
        # The plain bound is what lets PostgreSQL skip partitions and start inside the index.
        return qs.filter(Q(time__lt=time) | Q(id__lt=record_id), time__lte=time)


@extend_schema_field(int)
class WholeNumber(django_filters.Filter):
    field_class = forms.IntegerField


class PeriodForm(forms.Form):
    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        for name in ("since", "until"):
            if values.get(name) and not EARLIEST <= values[name] <= timezone.now() + LONGEST_FOR_A_TENANT:
                self.add_error(name, f"Give a time between {EARLIEST.year} and now.")
        if self.errors:
            return values
        # In UTC, because PostgreSQL refuses offsets that Python takes.
        until = values["until"] = (values["until"] or timezone.now()).astimezone(UTC)
        since = values["since"] = (values["since"] or until - USUAL_PERIOD).astimezone(UTC)
        if since >= until:
            self.add_error("since", "It must be before the end of the period.")
        elif until - since > (LONGEST_FOR_A_TENANT if values["tenant"] else LONGEST_PERIOD):
            most = f"{LONGEST_PERIOD.days} days at once, or {LONGEST_FOR_A_TENANT.days} for one tenant"
            self.add_error("since", f"Search at most {most}.")
        return values


def _moment(label: str, lookup: str, help_text: str) -> django_filters.DateTimeFilter:
    widget = forms.DateTimeInput({"type": "datetime-local"})
    return django_filters.DateTimeFilter("time", lookup, label=label, help_text=help_text, widget=widget)


class RecordFilter(django_filters.FilterSet):
    since = _moment("From", "gte", "Included. By default a day before the end.")
    until = _moment("Until", "lt", "Not included. By default now.")
    tenant = django_filters.CharFilter(label="Tenant", max_length=100, widget=forms.TextInput({"list": "tenants"}))
    key = django_filters.CharFilter(label="Key id", max_length=100)
    route = django_filters.CharFilter(label="Route", max_length=200, widget=forms.TextInput({"list": "routes"}))
    model = django_filters.CharFilter(label="Model", max_length=200, widget=forms.TextInput({"list": "models"}))
    pool = django_filters.CharFilter(label="Pool", max_length=100, widget=forms.TextInput({"list": "pools"}))
    status = WholeNumber(label="HTTP status", min_value=0, max_value=999)
    outcome = django_filters.ChoiceFilter(
        label="Outcome", empty_label="Any", choices=[(each.value, each.replace("_", " ")) for each in Outcome]
    )
    only = django_filters.ChoiceFilter(
        label="Only", empty_label="Any", method="flagged", choices=[(name, label) for name, (label, _) in FLAGS.items()]
    )
    id = django_filters.UUIDFilter(label="Request id")
    before = Before(label="Page", help_text="From `next`.")

    class Meta:
        model = Record
        fields: list[str] = []
        form = PeriodForm

    def flagged(self, records: QuerySet[Record], name: str, value: str) -> QuerySet[Record]:
        return records.filter(FLAGS[value][1])


# Searching and exporting


PAGE_SIZE = 100
MOST_EXPORTED = 20_000
PATIENCE_SECONDS = 15


@dataclass(frozen=True)
class Found:
    # The latest first.
    records: list[Record]
    # The value of `before` for the next page, if there is one.
    following: str | None


def search(user: User, query: Mapping[str, Any]) -> Found:
    records = _look(user, query, PAGE_SIZE + 1)
    return Found(records[:PAGE_SIZE], position_of(records[PAGE_SIZE - 1]) if len(records) > PAGE_SIZE else None)


def export(user: User, query: Mapping[str, Any], kind: str) -> list[Record]:
    """All that match, or a refusal: a file that was cut short would pass for the whole."""
    records = _look(user, query, MOST_EXPORTED + 1, export=kind)
    if len(records) > MOST_EXPORTED:
        raise ValidationError(f"Over {MOST_EXPORTED:,} requests match. Narrow the search, or page through the API.")
    return records


def _look(user: User, query: Mapping[str, Any], most: int, **details: str) -> list[Record]:
    require(user, Permission.VIEW_REQUEST_LOG)
    filters = RecordFilter(query, Record.objects.order_by("-time", "-id"))
    if not filters.is_valid():
        raise ValidationError(filters.errors.as_data())
    asked = {name: value for name, value in filters.form.cleaned_data.items() if value not in (None, "")}
    # First, so that nothing is read off the record. The global lock is released before the slow part.
    record(user, Action.REQUEST_LOG_SEARCHED, user, filters=asked, **details)
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT set_config('statement_timeout', %s, true)", [f"{PATIENCE_SECONDS}s"])
            return list(filters.qs[:most])
    except OperationalError as error:
        if not isinstance(error.__cause__, QueryCanceled):
            raise
        raise ValidationError(
            f"The search took over {PATIENCE_SECONDS} s. Name a tenant or a shorter period."
        ) from None
