from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.operations.evidence import api, views

urlpatterns = [
    path("evidence/", views.PackList.as_view(), name="evidence-packs"),
    path("evidence/new/", views.RequestPack.as_view(), name="evidence-request"),
    path("evidence/<int:pk>/", views.PackPage.as_view(), name="evidence-pack"),
    path("evidence/<int:pk>/download/", views.Download.as_view(), name="evidence-download"),
]

router = SimpleRouter(use_regex_path=False)
router.register("evidence-packs", api.EvidencePacks, basename="evidence-pack")
api_patterns = router.urls
