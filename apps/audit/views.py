import django_filters
import django_tables2 as tables
from django.db.models import QuerySet

from apps.audit.models import Entry
from apps.common.lists import ListPage, Search
from apps.common.permissions import Permission


class EntryTable(tables.Table):
    number = tables.Column()
    time = tables.DateTimeColumn()
    actor = tables.Column("Who")
    summary = tables.Column("What", order_by="action")
    target = tables.Column("To what")
    tenant = tables.Column()


class EntryFilter(django_filters.FilterSet):
    q = Search("actor", "action", "target", "tenant")


class AuditLog(ListPage):
    title = "Audit log"
    permission = Permission.VIEW_AUDIT
    table_class = EntryTable
    filterset_class = EntryFilter

    def get_queryset(self) -> QuerySet[Entry]:
        return Entry.objects.all()
