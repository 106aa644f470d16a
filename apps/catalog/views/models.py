import django_filters
import django_tables2 as tables
from django.db.models import Count, Q, QuerySet

from apps.catalog.models import DataClass, ServedModel
from apps.common.lists import ListPage, NamesColumn, NumberColumn, Search
from apps.common.permissions import Permission


class ModelTable(tables.Table):
    name = tables.Column("Model")
    revision = tables.Column()
    licence = tables.Column()
    cleared_for = tables.Column("Cleared up to", order_by="cleared_for__rank", default="Not cleared")
    retires_on = tables.DateColumn()
    pools = NamesColumn("Pools")
    tenants = NumberColumn()
    actions = tables.TemplateColumn(
        template_name="catalog/model_actions.html", orderable=False, exclude_from_export=True
    )


class ModelFilter(django_filters.FilterSet):
    q = Search("name", "licence")
    cleared_for = django_filters.ModelChoiceFilter(queryset=DataClass.objects.all(), to_field_name="slug")


class ModelList(ListPage):
    title = "Models"
    intro = "A model appears when an engine serves it. No tenant gets it until security has cleared it."
    permission = Permission.VIEW_POOLS
    table_class = ModelTable
    filterset_class = ModelFilter
    empty = "No models yet. They are read from the engine when an operator registers a pool."

    def get_queryset(self) -> QuerySet[ServedModel]:
        tenants = Count("grants__tenant", filter=Q(grants__ended_at=None), distinct=True)
        models = ServedModel.objects.select_related("cleared_for").prefetch_related("pools")
        return models.annotate(tenants=tenants).order_by("name")
