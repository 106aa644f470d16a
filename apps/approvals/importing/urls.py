from django.urls import path

from apps.approvals.importing import api, views

urlpatterns = [
    path("tenants/import/", views.UploadFile.as_view(), name="import"),
    path("tenants/import/confirm/", views.Confirm.as_view(), name="import-confirm"),
]
api_patterns = [path("tenants/import/", api.ImportTenants.as_view(), name="import")]
