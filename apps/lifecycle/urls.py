from django.urls import path

from apps.lifecycle import api, views

urlpatterns = [
    path("tenants/<slug:slug>/rotate-salt/", views.RotateSalt.as_view(), name="rotate-salt"),
    path("tenants/<slug:slug>/rotation-window/", views.ChooseWindow.as_view(), name="rotation-window"),
    path("tenants/<slug:slug>/suspend/", views.Suspend.as_view(), name="suspend"),
    path("tenants/<slug:slug>/resume/", views.Resume.as_view(), name="resume"),
    path("tenants/<slug:slug>/offboard/", views.Offboard.as_view(), name="offboard"),
    path("tenants/<slug:slug>/top-up/", views.TopUpBudget.as_view(), name="top-up"),
    path("pools/<slug:slug>/rotate-salts/", views.RotatePool.as_view(), name="pool-rotate"),
]

api_patterns = [
    path("tenants/<slug:slug>/rotate-salt/", api.RotateSalt.as_view(), name="rotate-salt"),
    path("tenants/<slug:slug>/rotation-window/", api.RotationWindow.as_view(), name="rotation-window"),
    path("tenants/<slug:slug>/suspend/", api.Suspend.as_view(), name="suspend"),
    path("tenants/<slug:slug>/resume/", api.Resume.as_view(), name="resume"),
    path("tenants/<slug:slug>/offboard/", api.Offboard.as_view(), name="offboard"),
    path("tenants/<slug:slug>/top-ups/", api.TopUps.as_view(), name="top-up"),
    path("pools/<slug:slug>/rotate-salts/", api.RotatePool.as_view(), name="pool-rotate"),
]
