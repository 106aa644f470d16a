from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.operations.register import api, recertification_api, recertification_views, views

urlpatterns = [
    path("duties/", views.Register.as_view(), name="duties"),
    path("duties/assign/", views.NamePeople.as_view(), name="duties-assign"),
    path("duties/access-recertification/tenants/", recertification_views.Round.as_view(), name="recertifications"),
    path("duties/<slug:kind>/", views.DutyPage.as_view(), name="duty"),
    path("duties/<slug:kind>/assign/", views.Assign.as_view(), name="duty-assign"),
    path("tenants/<slug:slug>/recertification/", recertification_views.Recertify.as_view(), name="recertify"),
]

router = SimpleRouter(use_regex_path=False)
router.register("duties", api.Duties, basename="duty")
api_patterns = [
    *router.urls,
    path("recertifications/", recertification_api.Round.as_view(), name="recertifications"),
    path("tenants/<slug:slug>/recertification/", recertification_api.Recertify.as_view(), name="recertify"),
]
