from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django.db.models import QuerySet
from django.forms import model_to_dict
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.catalog.forms import AcceleratorForm
from apps.catalog.models import Accelerator
from apps.catalog.services import pools
from apps.common.lists import ListPage, NamesColumn, NumberColumn, Search
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage


class AcceleratorTable(tables.Table):
    name = tables.Column("Accelerator")
    node = tables.Column()
    gpu_model = tables.Column("GPU model")
    count = NumberColumn("GPUs")
    memory_gb = NumberColumn("Memory of each, GB")
    mig_profile = tables.Column("MIG profile")
    slices_per_gpu = NumberColumn("Slices a GPU", orderable=False)
    pools = NamesColumn("Pools")
    actions = tables.TemplateColumn(
        template_name="catalog/accelerator_actions.html", orderable=False, exclude_from_export=True
    )


class AcceleratorFilter(django_filters.FilterSet):
    q = Search("name", "node", "gpu_model", "pools__name")


class AcceleratorList(ListPage):
    title = "Accelerators"
    intro = "The GPUs that pools run on. A pool's claim to a slice, a GPU or a host of its own is held against these."
    template_name = "catalog/accelerators.html"
    permission = Permission.VIEW_INFRASTRUCTURE
    table_class = AcceleratorTable
    filterset_class = AcceleratorFilter
    empty = "No accelerators yet. An operator adds them before registering a pool with a MIG slice or more."

    def get_queryset(self) -> QuerySet[Accelerator]:
        return Accelerator.objects.prefetch_related("pools")


class AcceleratorPage(FormPage):
    permission = Permission.MANAGE_POOLS
    form_class = AcceleratorForm

    @cached_property
    def accelerator(self) -> Accelerator:
        return Accelerator()

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Accelerators", reverse("accelerators"))]

    def get_initial(self) -> dict[str, Any]:
        return model_to_dict(self.accelerator)

    def perform(self, form: AcceleratorForm) -> HttpResponse:
        saved = pools.save_accelerator(self.user, self.accelerator, **form.cleaned_data)
        return self.done(f"{saved} is saved.", "accelerators")


class AddAccelerator(AcceleratorPage):
    title = "Add an accelerator"
    submit_label = "Add accelerator"


class EditAccelerator(AcceleratorPage):
    title = "Edit an accelerator"
    intro = "A change that would undo a pool's boundary is refused. Edit that pool first."

    @cached_property
    def accelerator(self) -> Accelerator:
        return get_object_or_404(Accelerator, pk=self.kwargs["pk"])
