from django.urls import path

from apps.audit import views

urlpatterns = [path("audit/", views.AuditLog.as_view(), name="audit")]
