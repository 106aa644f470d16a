from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, views, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.api.tokens import TokenSerializer
from apps.accounts.models import PersonState, User
from apps.accounts.roles import Role
from apps.accounts.services import invitations, people
from apps.accounts.services.roles import set_roles
from apps.accounts.views.people import PersonFilter
from apps.common.api import Endpoint, ReasonSerializer
from apps.common.permissions import Permission


class PersonSerializer(serializers.ModelSerializer):
    state = serializers.ChoiceField(PersonState.choices)
    uses_single_sign_on = serializers.BooleanField()
    has_second_factor = serializers.BooleanField()

    class Meta:
        model = User
        fields = [
            "id",
            "email",
            "name",
            "state",
            "roles",
            "given_roles",
            "group_roles",
            "uses_single_sign_on",
            "has_second_factor",
            "last_login",
            "created_at",
        ]


class MeSerializer(PersonSerializer):
    permissions = serializers.SerializerMethodField()
    unread_notifications = serializers.IntegerField()

    class Meta(PersonSerializer.Meta):
        fields = [*PersonSerializer.Meta.fields, "permissions", "unread_notifications"]

    def get_permissions(self, user: User) -> list[str]:
        return [permission for permission in Permission if user.can(permission)]


class RolesSerializer(serializers.Serializer):
    roles = serializers.ListField(child=serializers.ChoiceField(Role.choices))


class InviteSerializer(serializers.Serializer):
    email = serializers.EmailField(max_length=254)
    name = serializers.CharField(max_length=150, required=False, allow_blank=True)
    roles = serializers.ListField(child=serializers.ChoiceField(Role.choices), required=False)


class InvitationSerializer(serializers.Serializer):
    person = PersonSerializer(source="user")
    link = serializers.URLField(help_text="Sets the person's password. It works once and is not shown again.")


class Me(Endpoint, views.APIView):
    @extend_schema(responses=MeSerializer)
    def get(self, request: Request) -> Response:
        return Response(MeSerializer(self.user).data)


class People(Endpoint, viewsets.ReadOnlyModelViewSet):
    queryset = User.objects.for_listing()
    serializer_class = PersonSerializer
    filterset_class = PersonFilter

    def check_permissions(self, request: Request) -> None:
        reading = self.action in ("list", "retrieve", "tokens")
        self.permission = Permission.VIEW_PEOPLE if reading else Permission.MANAGE_PEOPLE
        super().check_permissions(request)

    @extend_schema(request=InviteSerializer, responses={201: InvitationSerializer})
    def create(self, request: Request) -> Response:
        """Invites a person."""
        invitation = invitations.invite(self.user, **self.parse(InviteSerializer))
        return Response(InvitationSerializer(invitation).data, status.HTTP_201_CREATED)

    @extend_schema(responses=TokenSerializer(many=True), filters=False)
    @action(detail=True)
    def tokens(self, request: Request, pk: str) -> Response:
        page = self.paginate_queryset(self.get_object().api_tokens.all())
        return self.get_paginated_response(TokenSerializer(page, many=True).data)

    @extend_schema(request=RolesSerializer)
    @action(methods=["put"], detail=True)
    def roles(self, request: Request, pk: str) -> Response:
        """Replaces the roles given by hand."""
        person = self.get_object()
        set_roles(self.user, person, **self.parse(RolesSerializer))
        return Response(PersonSerializer(person).data)

    @extend_schema(request=ReasonSerializer)
    @action(methods=["post"], detail=True)
    def deactivate(self, request: Request, pk: str) -> Response:
        person = self.get_object()
        people.deactivate(self.user, person, **self.parse(ReasonSerializer))
        return Response(PersonSerializer(person).data)

    @extend_schema(request=ReasonSerializer)
    @action(methods=["post"], detail=True)
    def reactivate(self, request: Request, pk: str) -> Response:
        person = self.get_object()
        people.reactivate(self.user, person, **self.parse(ReasonSerializer))
        return Response(PersonSerializer(person).data)

    @extend_schema(request=ReasonSerializer, responses=InvitationSerializer)
    @action(methods=["post"], detail=True, url_path="reset-sign-in")
    def reset_sign_in(self, request: Request, pk: str) -> Response:
        """Ends every way into the person's account, and invites them afresh."""
        invitation = invitations.reset_sign_in(self.user, self.get_object(), **self.parse(ReasonSerializer))
        return Response(InvitationSerializer(invitation).data)
