from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.operations.releases import api, views

urlpatterns = [
    path("releases/", views.ReleaseList.as_view(), name="releases"),
    path("releases/staging/", views.ReadStaging.as_view(), name="release-staging"),
    path("releases/<int:pk>/", views.ReleasePage.as_view(), name="release"),
]

router = SimpleRouter(use_regex_path=False)
router.register("releases", api.Releases, basename="release")
api_patterns = router.urls
