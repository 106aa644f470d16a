from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils import timezone

from apps.common.forms import DateInput
from apps.common.lists import FIGURE, BadgeColumn, ListPage, Search
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage, Guarded, Page, Titled
from apps.operations.evidence import services
from apps.operations.evidence.models import EvidencePack
from tenancy_probe.evidence.manifest import NOTICE


def attachment(pack: EvidencePack, content: Iterator[bytes]) -> StreamingHttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{pack.file_name}"', "Content-Length": str(pack.size)}
    return StreamingHttpResponse(content, content_type="application/zip", headers=headers)


class PackTable(tables.Table):
    id = tables.Column("Pack", linkify=True)
    first_day = tables.DateColumn(verbose_name="From", short=False)
    last_day = tables.DateColumn(verbose_name="To", short=False)
    state = BadgeColumn(orderable=False)
    requested_by = tables.Column()
    built_at = tables.DateTimeColumn(verbose_name="Built", short=False)
    size = tables.Column(attrs=FIGURE)
    digest = tables.Column(orderable=False)

    def render_id(self, value: int) -> str:
        return f"Pack {value}"

    def render_size(self, value: int) -> str:
        return filesizeformat(value)

    def value_size(self, value: int) -> int:
        return value

    def render_digest(self, value: str) -> str:
        return f"{value[:12]}…"

    def value_digest(self, value: str) -> str:
        return value


class PackFilter(django_filters.FilterSet):
    q = Search("digest", "requested_by")


class PackList(ListPage):
    title = "Evidence packs"
    intro = "A period's evidence as one archive. To see whether a pack came from here, search for its digest."
    template_name = "operations/evidence/list.html"
    permission = Permission.VIEW_AUDIT
    table_class = PackTable
    filterset_class = PackFilter
    empty = "No pack yet. Choose “Build a pack”."

    def get_queryset(self) -> QuerySet[EvidencePack]:
        return EvidencePack.objects.select_related("job")


class UnderPacks(Titled):
    permission = Permission.VIEW_AUDIT

    @property
    def crumbs(self) -> list[Crumb]:
        return [(PackList.title, reverse("evidence-packs"))]


class PeriodForm(forms.Form):
    first_day = forms.DateField(
        label="From which day?", widget=DateInput, initial=lambda: timezone.localdate() - timedelta(days=90)
    )
    last_day = forms.DateField(
        label="To which day?", help_text="Both days count.", widget=DateInput, initial=timezone.localdate
    )


class RequestPack(UnderPacks, FormPage):
    title = "Build an evidence pack"
    intro = "It holds no salt, key or token. It does name people, tenants and the engines' addresses."
    form_class = PeriodForm
    submit_label = "Build"

    def perform(self, form: PeriodForm) -> HttpResponse:
        return redirect(services.request_pack(self.user, **form.cleaned_data))


class PackPage(UnderPacks, Page):
    intro = NOTICE
    template_name = "operations/evidence/pack.html"

    @cached_property
    def pack(self) -> EvidencePack:
        return get_object_or_404(EvidencePack, pk=self.kwargs["pk"])

    @property
    def title(self) -> str:
        return str(self.pack)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        key = " --public-key evidence-key.pem" if self.pack.public_key else ""
        command = f"tenancy-admin verify-evidence {self.pack.file_name}{key} \\\n  --digest {self.pack.digest}"
        return super().get_context_data(pack=self.pack, job=self.pack.job, command=command)


class Download(Guarded):
    permission = Permission.VIEW_AUDIT

    def get(self, request: HttpRequest, pk: int) -> HttpResponse | StreamingHttpResponse:
        pack = get_object_or_404(EvidencePack, pk=pk)
        return attachment(pack, services.download(self.user, pack)) if pack.built_at else redirect(pack)
