from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django.db.models import QuerySet
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404

from apps.common.forms import ReasonForm
from apps.common.lists import ListPage, Search
from apps.common.permissions import Permission
from apps.common.views import FormPage
from apps.isolation.surroundings.forms import SignatureForm
from apps.isolation.surroundings.models import Declaration, Topic
from apps.isolation.surroundings.services import declarations
from apps.isolation.surroundings.views.base import AroundPool, StateColumn, time_column

TAB = ("Declarations", "pool-declarations")
SENTENCE = {"td": {"class": "sentence"}}


class DeclarationTable(tables.Table):
    signed_at = time_column("Signed")
    signed_by = tables.Column("By", order_by="signed_by__email")
    state = StateColumn(orderable=False)
    wording = tables.Column(orderable=False, attrs=SENTENCE)
    basis = tables.Column("Basis", orderable=False, attrs=SENTENCE)
    why_ended = tables.Column("Ended because", orderable=False, attrs=SENTENCE)


class DeclarationFilter(django_filters.FilterSet):
    q = Search("wording", "basis", "signed_by__email")
    topic = django_filters.ChoiceFilter(choices=Topic.choices)


class Declarations(AroundPool, ListPage):
    title = "Declarations"
    intro = "An operator's word on what cannot be measured. It lapses when engines or hardware change."
    template_name = "isolation/surroundings/declarations.html"
    table_class = DeclarationTable
    filterset_class = DeclarationFilter
    empty = "Nothing has been signed yet."

    def get_queryset(self) -> QuerySet[Declaration]:
        return self.pool.declarations.select_related("signed_by")


class Sign(AroundPool, FormPage):
    intro = "Your name, the time and these exact words go in the audit log and in evidence packs."
    template_name = "isolation/surroundings/sign.html"
    tab = TAB
    permission = Permission.MANAGE_POOLS
    form_class = SignatureForm
    submit_label = "Sign"

    @cached_property
    def topic(self) -> Topic:
        if self.kwargs["topic"] not in Topic.values:
            raise Http404
        return Topic(self.kwargs["topic"])

    @property
    def title(self) -> str:
        return f"Sign a declaration: {self.topic.label}"

    def get_initial(self) -> dict[str, Any]:
        return {"wording": self.topic.wording(self.pool)}

    def perform(self, form: SignatureForm) -> HttpResponse:
        wording, basis = form.cleaned_data["wording"], form.cleaned_data["basis"]
        # Should the service refuse these words, the form comes back with the present ones.
        form.data = {**self.request.POST.dict(), **self.get_initial()}
        declarations.sign(self.user, self.pool, topic=self.topic.value, wording=wording, basis=basis)
        return self.done("Your declaration is recorded.", self.back)


class Withdraw(AroundPool, FormPage):
    title = "Withdraw a declaration"
    tab = TAB
    permission = Permission.MANAGE_POOLS
    form_class = ReasonForm
    submit_label = "Withdraw"
    dangerous = True

    @cached_property
    def declaration(self) -> Declaration:
        return get_object_or_404(self.pool.declarations, pk=self.kwargs["pk"])

    @property
    def intro(self) -> str:
        return f"{self.declaration.signed_by} signed: “{self.declaration.wording}”"

    def perform(self, form: ReasonForm) -> HttpResponse:
        declarations.withdraw(self.user, self.declaration, **form.cleaned_data)
        return self.done("The declaration is withdrawn, and security has been told.", self.back)
