from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.jobs import api, views

urlpatterns = [
    path("jobs/", views.JobList.as_view(), name="jobs"),
    path("jobs/<int:pk>/", views.JobDetail.as_view(), name="job"),
    path("jobs/<int:pk>/retry/", views.Retry.as_view(), name="job-retry"),
]

router = SimpleRouter()
router.register("jobs", api.Jobs, basename="job")
api_patterns = router.urls
