from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.isolation import api, views

urlpatterns = [
    path("tenants/<slug:slug>/checks/new/", views.RequestCheck.as_view(), name="check-request"),
    path("tenants/<slug:slug>/checks/<int:pk>/", views.CheckDetail.as_view(), name="check"),
    path("tenants/<slug:slug>/checks/<int:pk>/accept/", views.AcceptCheck.as_view(), name="check-accept"),
]

router = SimpleRouter(use_regex_path=False)
router.register("tenants/<slug:slug>/checks", api.Checks, basename="check")
api_patterns = router.urls
