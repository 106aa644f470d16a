from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.approvals import api
from apps.approvals.views import reading, requesting, reviewing

urlpatterns = [
    path("requests/", reading.RequestList.as_view(), name="requests"),
    path("requests/new/", requesting.NewRequest.as_view(), name="request-new"),
    path("requests/<int:pk>/", reading.RequestDetail.as_view(), name="request"),
    path("requests/<int:pk>/edit/", requesting.EditRequest.as_view(), name="request-edit"),
    path("requests/<int:pk>/check/", requesting.CheckAnswers.as_view(), name="request-check"),
    path("requests/<int:pk>/answer/", requesting.AnswerQuestion.as_view(), name="request-answer"),
    path("requests/<int:pk>/withdraw/", requesting.Withdraw.as_view(), name="request-withdraw"),
    path("requests/<int:pk>/discard/", requesting.DiscardDraft.as_view(), name="request-discard"),
    path("requests/<int:pk>/review/", reviewing.Review.as_view(), name="request-review"),
    path("tenants/<slug:slug>/requests/", reading.TenantRequests.as_view(), name="tenant-requests"),
    path("tenants/<slug:slug>/requests/new/", requesting.NewChange.as_view(), name="request-change"),
]

router = SimpleRouter()
router.register("requests", api.Requests, basename="request")
api_patterns = [*router.urls]
