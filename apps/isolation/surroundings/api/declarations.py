from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.api import ReasonSerializer
from apps.isolation.surroundings.api.base import OfPool
from apps.isolation.surroundings.api.serializers import DeclarationSerializer
from apps.isolation.surroundings.evidence import declared
from apps.isolation.surroundings.models import Declaration, Topic
from apps.isolation.surroundings.services import declarations


class TopicSerializer(serializers.Serializer):
    topic = serializers.CharField()
    wording = serializers.CharField()
    state = serializers.CharField(help_text="stated, lapsed, withdrawn or not stated.")


class SignatureSerializer(serializers.Serializer):
    topic = serializers.ChoiceField(Topic.choices)
    wording = serializers.CharField(help_text="Exactly as `topics/` gives it.")
    basis = serializers.CharField(max_length=2000, help_text="What you looked at.")


class Declarations(OfPool):
    """An operator's signed word on what cannot be measured."""

    queryset = Declaration.objects.select_related("pool", "signed_by", "withdrawn_by")
    serializer_class = DeclarationSerializer

    @extend_schema(responses=TopicSerializer(many=True))
    @action(detail=False, pagination_class=None)
    def topics(self, request: Request, slug: str) -> Response:
        return Response(TopicSerializer(declared(self.pool), many=True).data)

    @extend_schema(request=SignatureSerializer, responses={201: DeclarationSerializer})
    def create(self, request: Request, slug: str) -> Response:
        declaration = declarations.sign(self.user, self.pool, **self.parse(SignatureSerializer))
        return Response(DeclarationSerializer(declaration).data, status.HTTP_201_CREATED)

    @extend_schema(request=ReasonSerializer)
    @action(methods=["post"], detail=True)
    def withdraw(self, request: Request, slug: str, pk: str) -> Response:
        declaration = self.get_object()
        declarations.withdraw(self.user, declaration, **self.parse(ReasonSerializer))
        return Response(DeclarationSerializer(declaration).data)
