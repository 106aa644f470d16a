from django.urls import include, path
from rest_framework.routers import SimpleRouter

from apps.tenants.api import members as members_api
from apps.tenants.api.breaches import Breaches, Exceptions
from apps.tenants.api.catalog import DataClasses, Models, Pools
from apps.tenants.api.separations import Separations
from apps.tenants.api.sharing import SharingGroups
from apps.tenants.views import breaches, catalog, members, separations, sharing

_member_pages = [
    path("", members.MemberList.as_view(), name="tenant-members"),
    path("add/", members.AddMember.as_view(), name="tenant-member-add"),
    path("transfer/", members.Transfer.as_view(), name="tenant-transfer"),
    path("<int:pk>/role/", members.ChangeRole.as_view(), name="tenant-member-role"),
    path("<int:pk>/remove/", members.RemoveMember.as_view(), name="tenant-member-remove"),
    path("groups/add/", members.AddGroup.as_view(), name="tenant-group-add"),
    path("groups/<int:pk>/remove/", members.RemoveGroup.as_view(), name="tenant-group-remove"),
]
_member_api = [
    path("members/", members_api.Members.as_view(), name="tenant-members"),
    path("members/<int:pk>/", members_api.Member.as_view(), name="tenant-member"),
    path("transfer-ownership/", members_api.Transfer.as_view(), name="tenant-transfer"),
    path("member-groups/", members_api.Groups.as_view(), name="tenant-member-groups"),
    path("member-groups/<int:pk>/", members_api.Group.as_view(), name="tenant-member-group"),
]

urlpatterns = [
    path("tenants/<slug:slug>/members/", include(_member_pages)),
    path("data-classes/<slug:slug>/edit/", catalog.EditDataClass.as_view(), name="data-class-edit"),
    path("models/<int:pk>/edit/", catalog.EditModel.as_view(), name="model-edit"),
    path("pools/<slug:slug>/edit/", catalog.EditPool.as_view(), name="pool-edit"),
    path("pools/<slug:slug>/endpoints/", catalog.EditEndpoints.as_view(), name="pool-endpoints"),
    path("breaches/", breaches.BreachList.as_view(), name="breaches"),
    path("breaches/<slug:key>/exception/", breaches.GrantException.as_view(), name="exception-grant"),
    path("breaches/exceptions/<int:pk>/withdraw/", breaches.WithdrawException.as_view(), name="exception-withdraw"),
    path("separations/", separations.SeparationList.as_view(), name="separations"),
    path("separations/new/", separations.AddSeparation.as_view(), name="separation-add"),
    path("separations/<int:pk>/lift/", separations.LiftSeparation.as_view(), name="separation-lift"),
    path("sharing-groups/", sharing.GroupList.as_view(), name="sharing-groups"),
    path("sharing-groups/new/", sharing.Propose.as_view(), name="sharing-propose"),
    path("sharing-groups/<int:pk>/", sharing.GroupDetail.as_view(), name="sharing-group"),
    path("sharing-groups/<int:pk>/approve/", sharing.Approve.as_view(), name="sharing-approve"),
    path("sharing-groups/<int:pk>/end/", sharing.End.as_view(), name="sharing-end"),
    path("sharing-groups/<int:pk>/tenants/<slug:slug>/consent/", sharing.GiveConsent.as_view(), name="sharing-consent"),
    path("sharing-groups/<int:pk>/tenants/<slug:slug>/leave/", sharing.Leave.as_view(), name="sharing-leave"),
]

router = SimpleRouter(use_regex_path=False)
router.register("data-classes", DataClasses, basename="data-class")
router.register("models", Models, basename="model")
router.register("pools", Pools, basename="pool")
router.register("breaches", Breaches, basename="breach")
router.register("exceptions", Exceptions, basename="exception")
router.register("separations", Separations, basename="separation")
router.register("sharing-groups", SharingGroups, basename="sharing-group")
api_patterns = [path("tenants/<slug:slug>/", include(_member_api)), *router.urls]
