from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.approvals import api, views

urlpatterns = [
    path("requests/", views.RequestList.as_view(), name="requests"),
    path("requests/new/", views.NewRequest.as_view(), name="request-new"),
    path("requests/<int:pk>/", views.RequestDetail.as_view(), name="request"),
    path("requests/<int:pk>/edit/", views.EditRequest.as_view(), name="request-edit"),
    path("requests/<int:pk>/check/", views.CheckAnswers.as_view(), name="request-check"),
    path("requests/<int:pk>/answer/", views.AnswerQuestion.as_view(), name="request-answer"),
    path("requests/<int:pk>/withdraw/", views.Withdraw.as_view(), name="request-withdraw"),
    path("requests/<int:pk>/discard/", views.DiscardDraft.as_view(), name="request-discard"),
    path("requests/<int:pk>/review/", views.Review.as_view(), name="request-review"),
    path("tenants/<slug:slug>/requests/", views.TenantRequests.as_view(), name="tenant-requests"),
    path("tenants/<slug:slug>/requests/new/", views.NewChange.as_view(), name="request-change"),
]

router = SimpleRouter()
router.register("requests", api.Requests, basename="request")
api_patterns = [*router.urls]
