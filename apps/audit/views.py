import json
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.text import capfirst

from apps.audit import exports
from apps.audit.filters import EntryFilter
from apps.audit.models import Entry
from apps.audit.paging import window
from apps.audit.verification import check_head
from apps.common.permissions import Permission
from apps.common.views import Crumb, Page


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
            page=window(entries, **position.cleaned_data if position.is_valid() else {}),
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
