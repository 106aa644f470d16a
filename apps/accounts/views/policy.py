"""How people sign in: the policy, the identity provider, and the roles that its groups give."""

from functools import cached_property
from typing import Any

from django import forms
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.accounts.forms import GroupRoleForm, PolicyForm
from apps.accounts.models import GroupRole, SignInPolicy
from apps.accounts.services import groups
from apps.accounts.services.policy import set_policy
from apps.accounts.views.provider import PROVIDER_ID, Errand, depart
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage, Guarded, Page


class Overview(Page):
    template_name = "accounts/single_sign_on.html"
    title = "Single sign-on"
    permission = Permission.VIEW_PEOPLE

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(
            issuer=settings.OIDC_ISSUER,
            groups_claim=settings.OIDC_GROUPS_CLAIM,
            redirect_uri=settings.PORTAL_URL + reverse("openid_connect_callback", kwargs={"provider_id": PROVIDER_ID}),
            policy=SignInPolicy.current(),
            mappings=GroupRole.objects.all(),
        )


class SignInSetting(FormPage):
    permission = Permission.MANAGE_PEOPLE

    @property
    def crumbs(self) -> list[Crumb]:
        return [(Overview.title, reverse("single-sign-on"))]


class ChangePolicy(SignInSetting):
    title = "Change the sign-in policy"
    intro = "It holds at once, for people who are signed in too."
    form_class = PolicyForm

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"instance": SignInPolicy.current()}

    def perform(self, form: PolicyForm) -> HttpResponse:
        set_policy(self.user, **form.cleaned_data)
        return self.done("The policy is saved.", "single-sign-on")


class MapGroup(SignInSetting):
    title = "Give a group a role"
    intro = "People get the role at their next sign-in, and lose it at their first one after leaving the group."
    form_class = GroupRoleForm
    submit_label = "Add mapping"

    def perform(self, form: GroupRoleForm) -> HttpResponse:
        groups.map_group(self.user, **form.cleaned_data)
        return self.done("The mapping is added.", "single-sign-on")


class UnmapGroup(SignInSetting):
    intro = "Whoever has the role only through this group loses it at once."
    submit_label = "Remove mapping"
    dangerous = True

    @cached_property
    def mapping(self) -> GroupRole:
        return get_object_or_404(GroupRole, pk=self.kwargs["pk"])

    @property
    def title(self) -> str:
        return f"Take the {self.mapping.get_role_display()} role from the group “{self.mapping.group}”"

    def perform(self, form: forms.Form) -> HttpResponse:
        groups.unmap_group(self.user, self.mapping)
        return self.done("The mapping is removed, and with it the role that it gave.", "single-sign-on")


class TrySignIn(Guarded):
    permission = Permission.MANAGE_PEOPLE

    def post(self, request: HttpRequest) -> HttpResponse:
        return depart(request, Errand.TEST)
