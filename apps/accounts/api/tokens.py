from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.models import ApiToken, TokenState
from apps.accounts.services import tokens
from apps.common.api import Endpoint


class TokenSerializer(serializers.ModelSerializer):
    state = serializers.ChoiceField(TokenState.choices)

    class Meta:
        model = ApiToken
        fields = ["id", "name", "state", "read_only", "parent", "created_at", "expires_at", "revoked_at"]


class NewTokenSerializer(serializers.ModelSerializer):
    days = serializers.IntegerField(
        min_value=1,
        max_value=tokens.MOST_DAYS,
        default=tokens.DEFAULT_DAYS,
        help_text="Cut short to the expiry of the token that asks.",
    )

    class Meta:
        model = ApiToken
        fields = ["name", "days", "read_only"]


class IssuedTokenSerializer(TokenSerializer):
    token = serializers.SerializerMethodField(help_text="It is not shown again.")

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "token"]

    def get_token(self, token: ApiToken) -> str:
        return self.context["secret"]


class Tokens(Endpoint, viewsets.ReadOnlyModelViewSet):
    """The caller's own API tokens."""

    queryset = ApiToken.objects.none()
    serializer_class = TokenSerializer

    def get_queryset(self) -> QuerySet[ApiToken]:
        return ApiToken.objects.visible_to(self.user) if self.detail else self.user.api_tokens.all()

    @extend_schema(request=NewTokenSerializer, responses={201: IssuedTokenSerializer})
    def create(self, request: Request) -> Response:
        parent = request.auth if isinstance(request.auth, ApiToken) else None
        token, secret = tokens.create_token(self.user, parent=parent, **self.parse(NewTokenSerializer))
        return Response(IssuedTokenSerializer(token, context={"secret": secret}).data, status.HTTP_201_CREATED)

    def destroy(self, request: Request, pk: str) -> Response:
        """Revokes a token and those that it made. An administrator may revoke anyone's."""
        tokens.revoke_token(self.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)
