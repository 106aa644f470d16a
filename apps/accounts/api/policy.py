from rest_framework import serializers, status, views, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.models import GroupRole, SignInPolicy
from apps.accounts.services import groups, policy
from apps.common.api import Endpoint
from apps.common.permissions import Permission, require


class SignInPolicySerializer(serializers.ModelSerializer):
    class Meta:
        model = SignInPolicy
        fields = policy.FIELDS


class GroupRoleSerializer(serializers.ModelSerializer):
    class Meta:
        model = GroupRole
        fields = ["id", "group", "role"]
        # The service refuses a repeat, in the same words as on the page.
        validators: list[object] = []


class Policy(Endpoint, views.APIView):
    permission = Permission.VIEW_PEOPLE
    serializer_class = SignInPolicySerializer

    def get(self, request: Request) -> Response:
        return Response(SignInPolicySerializer(SignInPolicy.current()).data)

    def patch(self, request: Request) -> Response:
        saved = policy.set_policy(self.user, **self.parse(SignInPolicySerializer, partial=True))
        return Response(SignInPolicySerializer(saved).data)


class GroupMappings(Endpoint, viewsets.ReadOnlyModelViewSet):
    """The roles that identity-provider groups give. A tenant's groups are under the tenant."""

    permission = Permission.VIEW_PEOPLE
    queryset = GroupRole.objects.all()
    serializer_class = GroupRoleSerializer

    def create(self, request: Request) -> Response:
        require(self.user, Permission.MANAGE_PEOPLE)
        mapping = groups.map_group(self.user, **self.parse(GroupRoleSerializer))
        return Response(GroupRoleSerializer(mapping).data, status.HTTP_201_CREATED)

    def destroy(self, request: Request, pk: str) -> Response:
        groups.unmap_group(self.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)
