from collections.abc import Callable

from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.approvals import serializers as shapes
from apps.approvals import summary
from apps.approvals.models import AccessRequest
from apps.approvals.options import models_on_offer, pools_open_to, requested_options, unfit_grants
from apps.approvals.services import requesting, reviewing
from apps.approvals.views.reading import RequestFilter
from apps.catalog.models import DataClass
from apps.common.api import Endpoint
from apps.common.permissions import Permission, require


class Requests(Endpoint, viewsets.ReadOnlyModelViewSet):
    """A request starts as a draft. `submit` sends it, and sends an amendment or a resubmission too."""

    queryset = AccessRequest.objects.select_related(
        "requester", "owner", "tenant", "revision__data_class", "revision__preferred_pool"
    ).prefetch_related("revision__served_models")
    serializer_class = shapes.RequestSerializer
    filterset_class = RequestFilter

    def get_queryset(self) -> QuerySet[AccessRequest]:
        requests = super().get_queryset()
        return requests.none() if self.describing else requests.visible_to(self.user)  # type: ignore[attr-defined]

    def show(self, access_request: AccessRequest, code: int = status.HTTP_200_OK) -> Response:
        return Response(shapes.RequestSerializer(access_request).data, code)

    @extend_schema(request=shapes.NewRequestSerializer, responses={201: shapes.RequestSerializer})
    def create(self, request: Request) -> Response:
        """With `tenant`, a change to it: answers that are left out stay as the tenant has them."""
        answers = self.parse(shapes.NewRequestSerializer, partial=True)
        if tenant := answers.pop("tenant", None):
            return self.show(requesting.start_change(self.user, tenant, **answers), status.HTTP_201_CREATED)
        return self.show(requesting.start_request(self.user, **answers), status.HTTP_201_CREATED)

    @extend_schema(responses=shapes.AnswersSerializer)
    @action(detail=True)
    def draft(self, request: Request, pk: str) -> Response:
        """The answers that `submit` would send."""
        access_request = self.get_object()
        if not access_request.editable_by(self.user):
            raise PermissionDenied("Only the people whose request this is have a draft of it.")
        return Response(shapes.AnswersSerializer(access_request.draft or access_request.current).data)

    @extend_schema(request=shapes.AnswersSerializer, responses=shapes.AnswersSerializer)
    @draft.mapping.patch
    def save_draft(self, request: Request, pk: str) -> Response:
        access_request = self.get_object()
        draft = requesting.save_draft(self.user, access_request, **self.parse(shapes.AnswersSerializer, partial=True))
        return Response(shapes.AnswersSerializer(draft).data)

    @extend_schema(request=None, responses={204: None})
    @draft.mapping.delete
    def discard_draft(self, request: Request, pk: str) -> Response:
        requesting.discard_draft(self.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=None)
    @action(methods=["post"], detail=True)
    def submit(self, request: Request, pk: str) -> Response:
        return self.act(requesting.submit, serializers.Serializer)

    @extend_schema(request=shapes.TextSerializer)
    @action(methods=["post"], detail=True)
    def answer(self, request: Request, pk: str) -> Response:
        return self.act(requesting.answer, shapes.TextSerializer)

    @extend_schema(request=shapes.TextSerializer)
    @action(methods=["post"], detail=True)
    def withdraw(self, request: Request, pk: str) -> Response:
        return self.act(requesting.withdraw, shapes.TextSerializer)

    @extend_schema(request=shapes.RemarkSerializer)
    @action(methods=["post"], detail=True)
    def ask(self, request: Request, pk: str) -> Response:
        return self.decide(reviewing.ask, shapes.RemarkSerializer)

    @extend_schema(request=shapes.RemarkSerializer)
    @action(methods=["post"], detail=True)
    def deny(self, request: Request, pk: str) -> Response:
        return self.decide(reviewing.deny, shapes.RemarkSerializer)

    @extend_schema(request=shapes.ApprovalSerializer)
    @action(methods=["post"], detail=True)
    def approve(self, request: Request, pk: str) -> Response:
        """Terms that are left out are as requested. The state stays `submitted` while a second approval is due."""
        return self.decide(reviewing.approve, shapes.ApprovalSerializer)

    @extend_schema(responses=shapes.OptionSerializer(many=True))
    @action(detail=True, pagination_class=None, filter_backends=[])
    def pools(self, request: Request, pk: str) -> Response:
        """What the placement policy says of each pool. Neighbours are named only to staff."""
        access_request = self.get_object()
        staff = self.user.can(Permission.VIEW_REQUESTS)
        rows = [
            {"model": each.model.name, "option": option, "neighbours": option.neighbours if staff else None}
            for each in requested_options(access_request, access_request.current)
            for option in (each.options if staff else each.for_owner)
        ]
        return Response(shapes.OptionSerializer(rows, many=True).data)

    @extend_schema(responses=shapes.ReviewSerializer)
    @action(detail=True)
    def review(self, request: Request, pk: str) -> Response:
        """What a reviewer needs besides the answers and the pools."""
        access_request = self.get_object()
        answers = summary.answers(access_request, access_request.current)
        standing = {
            "differences": [answer for answer in answers if answer.before is not None],
            "ends": unfit_grants(access_request, access_request.current) if access_request.under_review else [],
            "understates_class": access_request.current.understates_class,
            "approvers_needed": reviewing.approvers_needed(access_request),
            "approvers_available": len(access_request.eligible_approvers()),
            "approvals": reviewing.standing_approvals(access_request),
        }
        return Response(shapes.ReviewSerializer(standing).data)

    @extend_schema(responses=shapes.EventSerializer(many=True))
    @action(detail=True, pagination_class=None, filter_backends=[])
    def history(self, request: Request, pk: str) -> Response:
        return Response(shapes.EventSerializer(summary.history(self.get_object()), many=True).data)

    @extend_schema(responses=shapes.ChoicesSerializer)
    @action(detail=False, pagination_class=None, filter_backends=[])
    def choices(self, request: Request) -> Response:
        """What the request form offers."""
        offer = {"data_classes": DataClass.objects.all(), "models": models_on_offer(None), "pools": pools_open_to(None)}
        return Response(shapes.ChoicesSerializer(offer).data)

    def decide(self, service: Callable[..., object], body: type[serializers.Serializer]) -> Response:
        # In this order, so that someone else's request is 404 and a forbidden decision is 403 whatever its body.
        self.get_object()
        require(self.user, Permission.REVIEW_REQUESTS)
        return self.act(service, body)

    def act(self, service: Callable[..., object], body: type[serializers.Serializer]) -> Response:
        access_request = self.get_object()
        service(self.user, access_request, **self.parse(body))
        return self.show(access_request)
