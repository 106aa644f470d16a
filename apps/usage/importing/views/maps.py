from collections.abc import Sequence
from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from apps.common.lists import ListPage, Search
from apps.common.permissions import Permission
from apps.common.views import Button, Crumb, FormPage
from apps.usage.importing.formats.suggesting import suggest
from apps.usage.importing.forms import MapForm, SampleForm
from apps.usage.importing.models import SavedMap
from apps.usage.importing.services import maps


class MapTable(tables.Table):
    name = tables.Column(linkify=True)
    settings = tables.Column(orderable=False)

    def render_settings(self, value: dict[str, str]) -> str:
        return ", ".join(f"{name}={setting}" for name, setting in sorted(value.items()))


class MapFilter(django_filters.FilterSet):
    q = Search("name")


class Maps(ListPage):
    title = "Log imports"
    intro = "A field map says where another gateway's log keeps each fact."
    template_name = "usage/importing/list.html"
    permission = Permission.IMPORT_LOGS
    table_class = MapTable
    filterset_class = MapFilter
    empty = "No field map yet. Our own log and LiteLLM's need none."

    def get_queryset(self) -> QuerySet[SavedMap]:
        return SavedMap.objects.all()


class MapPage(FormPage):
    permission = Permission.IMPORT_LOGS

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Log imports", reverse("log-imports")), ("Field maps", reverse("field-maps"))]


class EditMap(MapPage):
    intro = "Reach a nested field with dots, as in usage.prompt_tokens."
    template_name = "usage/importing/map.html"
    form_class = MapForm

    @cached_property
    def saved(self) -> SavedMap:
        return get_object_or_404(SavedMap, name=self.kwargs["name"]) if self.kwargs else SavedMap(settings={})

    @property
    def title(self) -> str:
        return f"Field map {self.saved}" if self.saved.pk else "New field map"

    def get_initial(self) -> dict[str, Any]:
        return {"name": self.saved.name, **self.saved.settings}

    def perform(self, form: MapForm) -> HttpResponse:
        saved = maps.save_map(self.user, self.saved, name=form.cleaned_data["name"], settings=form.settings())
        return self.done(
            f"Saved {saved}. Choose a log to read through it.", f"{reverse('log-upload')}?map={saved.name}"
        )


class RemoveMap(Button):
    permission = Permission.IMPORT_LOGS

    def perform(self) -> str:
        saved = get_object_or_404(SavedMap, name=self.kwargs["name"])
        maps.remove_map(self.user, saved)
        return f"Removed {saved}. The calls that were imported through it stay."

    def next_page(self) -> str:
        return "field-maps"


class SuggestMap(MapPage):
    title = "New field map"
    template_name = "usage/importing/sample.html"
    form_class = SampleForm
    submit_label = "Suggest a map"

    def perform(self, form: SampleForm) -> HttpResponse:
        return suggested_map(self.request, maps.sample_fields(form.cleaned_data["file"]))


def suggested_map(request: HttpRequest, names: Sequence[str]) -> HttpResponse:
    """The form for a new map, filled in from the names of a log's fields."""
    form = MapForm(initial=suggest(names) | {"offered": "\n".join(names)})
    return render(request, EditMap.template_name, {"view": EditMap(request=request, kwargs={}), "form": form})
