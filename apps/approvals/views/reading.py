from typing import Any

import django_filters
import django_tables2 as tables
from django.db.models import QuerySet
from django.urls import reverse

from apps.approvals import summary
from apps.approvals.models import AccessRequest, RequestState
from apps.approvals.options import requested_options
from apps.approvals.services.reviewing import approvers_needed, standing_approvals
from apps.approvals.views.base import OneRequest
from apps.catalog.models import DataClass
from apps.common.lists import BadgeColumn, ListPage, NamesColumn, Search
from apps.common.permissions import Permission
from apps.common.views import Crumb, Page
from apps.tenants.views.base import OneTenant


class RequestTable(tables.Table):
    id = tables.Column("Number")
    name = tables.Column("Team", accessor="revision__name", linkify=True)
    kind = tables.Column(order_by="is_change")
    state = BadgeColumn()
    data_class = tables.Column("Data class", accessor="revision__data_class", order_by="revision__data_class__rank")
    served_models = NamesColumn("Models", accessor="revision__served_models")
    requester = tables.Column(order_by="requester__email")
    submitted = tables.DateTimeColumn(verbose_name="Submitted", accessor="revision__submitted_at")


class RequestFilter(django_filters.FilterSet):
    q = Search("revision__name", "slug", "requester__email", "requester__name", "revision__purpose")
    state = django_filters.ChoiceFilter(choices=RequestState.choices)
    data_class = django_filters.ModelChoiceFilter(
        "revision__data_class", label="Data class", queryset=DataClass.objects.all(), to_field_name="slug"
    )


class Requests(ListPage):
    table_class = RequestTable
    filterset_class = RequestFilter

    def get_queryset(self) -> QuerySet[AccessRequest]:
        requests = AccessRequest.objects.visible_to(self.user)
        return requests.select_related("revision__data_class", "requester").prefetch_related("revision__served_models")


class RequestList(Requests):
    title = "Requests"
    template_name = "approvals/list.html"
    empty = "There is no request that you may see. Choose “Request access” to make one."


class TenantRequests(OneTenant, Requests):
    template_name = "approvals/of_tenant.html"
    empty = "There are no requests here that you may see."

    def get_queryset(self) -> QuerySet[AccessRequest]:
        return super().get_queryset().filter(tenant=self.tenant)


class RequestDetail(OneRequest, Page):
    template_name = "approvals/request.html"

    @property
    def title(self) -> str:
        return str(self.access_request)

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Requests", reverse("requests"))]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        request, revision = self.access_request, self.access_request.current
        approvers = request.eligible_approvers()
        return super().get_context_data(
            **summary.page_context(request, revision),
            last_word=revision.notes.select_related("author").last(),
            history=summary.history(request),
            comparisons=requested_options(request, revision) if request.under_review else [],
            editable=request.editable_by(self.user),
            may_review=self.user in approvers,
            own_to_review=self.user.can(Permission.REVIEW_REQUESTS) and self.user not in approvers,
            approvers_needed=approvers_needed(request),
            half_approved=request.state == RequestState.SUBMITTED and bool(standing_approvals(request)),
            approvers_available=len(approvers),
        )
