from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.audit import api, views

urlpatterns = [
    path("audit/", views.AuditLog.as_view(), name="audit"),
    path("audit/<int:number>/", views.EntryDetail.as_view(), name="audit-entry"),
]

router = SimpleRouter()
router.register("audit", api.Entries, basename="audit")
api_patterns = router.urls
