from django.urls import path

from apps.operations.metrics import views

urlpatterns = [
    path("metrics", views.Metrics.as_view(), name="metrics"),
    path("metrics/engines", views.Engines.as_view(), name="metrics-engines"),
    path("metrics/engines/<int:pk>", views.Engine.as_view(), name="metrics-engine"),
]
