from allauth.account import views as allauth
from django.urls import path

from apps.accounts import views

urlpatterns = [
    path("setup/<str:secret>/", views.Setup.as_view(), name="setup"),
    path("accounts/login/", allauth.login, name="account_login"),
    path("accounts/logout/", allauth.logout, name="account_logout"),
    path("accounts/inactive/", allauth.account_inactive, name="account_inactive"),
]
