from django.urls import include, path

from apps.tenants.api import members as api
from apps.tenants.views import members as views

_pages = [
    path("", views.MemberList.as_view(), name="tenant-members"),
    path("add/", views.AddMember.as_view(), name="tenant-member-add"),
    path("transfer/", views.Transfer.as_view(), name="tenant-transfer"),
    path("<int:pk>/role/", views.ChangeRole.as_view(), name="tenant-member-role"),
    path("<int:pk>/remove/", views.RemoveMember.as_view(), name="tenant-member-remove"),
    path("groups/add/", views.AddGroup.as_view(), name="tenant-group-add"),
    path("groups/<int:pk>/remove/", views.RemoveGroup.as_view(), name="tenant-group-remove"),
]
_api = [
    path("members/", api.Members.as_view(), name="tenant-members"),
    path("members/<int:pk>/", api.Member.as_view(), name="tenant-member"),
    path("transfer-ownership/", api.Transfer.as_view(), name="tenant-transfer"),
    path("member-groups/", api.Groups.as_view(), name="tenant-member-groups"),
    path("member-groups/<int:pk>/", api.Group.as_view(), name="tenant-member-group"),
]

urlpatterns = [path("tenants/<slug:slug>/members/", include(_pages))]
api_patterns = [path("tenants/<slug:slug>/", include(_api))]
