import django_filters
import django_tables2 as tables
from django.db.models import QuerySet
from django.http import HttpResponse
from django.urls import reverse
from django.utils.html import format_html

from apps.catalog.forms import NewDataClassForm
from apps.catalog.models import DataClass
from apps.catalog.services import policy
from apps.common.lists import ListPage, NumberColumn, Search, YesNoColumn
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage


class DataClassTable(tables.Table):
    name = tables.Column("Class")
    rank = NumberColumn()
    weakest_boundary = tables.Column("Weakest boundary", orderable=False)
    needs_tee = YesNoColumn("TEE")
    may_share_cache = YesNoColumn("May share")
    max_salt_age_days = NumberColumn("Salt, days")
    max_key_age_days = NumberColumn("Key, days")
    grant_term_days = NumberColumn("Grant, days")
    approvers = tables.Column("Approvers")
    suspend_on_failed_check = YesNoColumn("Fail suspends")
    needs_network_probe = YesNoColumn("Probe")
    actions = tables.TemplateColumn(
        template_name="catalog/data_class_actions.html", orderable=False, exclude_from_export=True
    )

    def render_name(self, record: DataClass) -> str:
        return format_html('{}<p class="hint">{}</p>', record, record.description)

    def value_name(self, value: str) -> str:
        return value


class DataClassFilter(django_filters.FilterSet):
    q = Search("name", "description", "examples")


class DataClassList(ListPage):
    title = "Data classes"
    intro = "What each level of sensitivity demands. The days are the greatest age of a salt, a key and a grant."
    template_name = "catalog/data_classes.html"
    permission = Permission.VIEW_POOLS
    table_class = DataClassTable
    filterset_class = DataClassFilter
    empty = "No classes yet. Security adds them."

    def get_queryset(self) -> QuerySet[DataClass]:
        return DataClass.objects.all()


class AddDataClass(FormPage):
    title = "Add a data class"
    intro = "A model that is cleared up to a higher rank is cleared for this class too."
    permission = Permission.SET_POLICY
    form_class = NewDataClassForm
    submit_label = "Add class"

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Data classes", reverse("data-classes"))]

    def perform(self, form: NewDataClassForm) -> HttpResponse:
        data_class = policy.save_data_class(self.user, DataClass(), **form.cleaned_data)
        return self.done(f"{data_class} is added.", "data-classes")
