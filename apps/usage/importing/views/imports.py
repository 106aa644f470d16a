from functools import cached_property

import django_filters
import django_tables2 as tables
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from apps.common.lists import BadgeColumn, ListPage, NumberColumn, Search
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage
from apps.usage.importing.forms import UploadForm
from apps.usage.importing.logs import NeedsMap
from apps.usage.importing.models import BadLine, Format, LogImport
from apps.usage.importing.services import imports, maps
from apps.usage.importing.storing import MOST_BAD_LINES
from apps.usage.importing.views.maps import suggested_map
from apps.usage.models import RejectedLine
from apps.usage.templatetags.usage import with_code


class ImportTable(tables.Table):
    name = tables.Column("File", linkify=True)
    state = BadgeColumn(orderable=False)
    format = tables.Column()
    stored = NumberColumn()
    duplicates = NumberColumn()
    rejected = NumberColumn(verbose_name="Kept aside")
    requested_by = tables.Column("By")
    created_at = tables.DateTimeColumn(verbose_name="When")


class ImportFilter(django_filters.FilterSet):
    q = Search("name", "gateway", "requested_by")
    format = django_filters.ChoiceFilter(choices=Format.choices)


class Imports(ListPage):
    title = "Log imports"
    intro = "Usage from files, besides what gateways send as they serve. Importing a file again counts nothing twice."
    template_name = "usage/importing/list.html"
    permission = Permission.VIEW_INFRASTRUCTURE
    table_class = ImportTable
    filterset_class = ImportFilter
    empty = "No log has been imported. An operator uploads one to add history, or another gateway's traffic."

    def get_queryset(self) -> QuerySet[LogImport]:
        return LogImport.objects.select_related("job")


class Upload(FormPage):
    title = "Upload a log"
    intro = "Only times, names and counts are taken from it. The file itself, with any prompts in it, is not kept."
    template_name = "usage/importing/upload.html"
    permission = Permission.IMPORT_LOGS
    form_class = UploadForm
    submit_label = "Import"

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Log imports", reverse("log-imports"))]

    def get_initial(self) -> dict[str, str]:
        return {"field_map": self.request.GET.get("map", "")}

    def perform(self, form: UploadForm) -> HttpResponse:
        given = form.cleaned_data
        options = imports.Options(
            fields=maps.find_map(given["field_map"].name if given["field_map"] else ""),
            gateway=given["gateway"],
            pool=given["pool"].slug if given["pool"] else "",
        )
        try:
            return redirect(imports.upload(self.user, given["file"], given["file"].name, options))
        except ValidationError as error:
            if not isinstance(error.__cause__, NeedsMap):
                raise
            messages.warning(self.request, "That log needs a field map. Save this one, or upload it with a saved one.")
            return suggested_map(self.request, error.__cause__.names)


class ReasonColumn(tables.Column):
    def render(self, value: str) -> str:
        return with_code(value)

    def value(self, value: str) -> str:
        return value


class BadLineTable(tables.Table):
    log = tables.Column("File", linkify=True, order_by="log_id")
    number = NumberColumn(verbose_name="Line")
    reason = ReasonColumn(attrs={"td": {"class": "sentence"}})


class BadLineFilter(django_filters.FilterSet):
    q = Search("reason", "log__name")


class BadLines(ListPage):
    title = "Log imports"
    intro = "Lines that could not be counted. Their text is not kept, since it may hold a prompt."
    template_name = "usage/importing/list.html"
    permission = Permission.VIEW_INFRASTRUCTURE
    table_class = BadLineTable
    filterset_class = BadLineFilter
    empty = "Every line of every file was counted."

    def get_queryset(self) -> QuerySet[BadLine]:
        return BadLine.objects.select_related("log")


class OneImport(BadLines):
    intro = ""
    template_name = "usage/importing/import.html"
    most_bad_lines = MOST_BAD_LINES

    @cached_property
    def log(self) -> LogImport:
        return get_object_or_404(LogImport.objects.select_related("job"), pk=self.kwargs["pk"])

    @property
    def title(self) -> str:  # type: ignore[override]
        return self.log.name

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Log imports", reverse("log-imports"))]

    def get_queryset(self) -> QuerySet[BadLine]:
        return self.log.bad_lines.all()

    def get_table(self) -> tables.Table:
        return BadLineTable(self.filterset.qs, exclude=["log"])


class FeedLineTable(tables.Table):
    received_at = tables.DateTimeColumn(verbose_name="Received")
    reason = ReasonColumn(attrs={"td": {"class": "sentence"}})
    beginning = tables.Column("Begins", orderable=False)

    def render_beginning(self, value: bytes) -> str:
        return bytes(value)[:300].decode(errors="replace").replace("\0", "\ufffd")


class FeedLineFilter(django_filters.FilterSet):
    q = Search("reason")


class FeedLines(ListPage):
    title = "Log imports"
    intro = "Lines from the gateways' live feed that could not be counted."
    template_name = "usage/importing/list.html"
    # A line names its caller.
    permission = Permission.VIEW_REQUEST_LOG
    table_class = FeedLineTable
    filterset_class = FeedLineFilter
    empty = "Every line of the live feed was counted."

    def get_queryset(self) -> QuerySet[RejectedLine]:
        return RejectedLine.objects.order_by("-pk")
