"""Pages for people who are not signed in."""

from functools import cached_property
from typing import Any

from allauth.account.utils import perform_login
from allauth.account.views import LoginView
from allauth.core import ratelimit
from django.conf import settings
from django.contrib.auth import logout
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import ValidationError
from django.forms import Form
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.utils.decorators import method_decorator
from django.views.decorators.cache import never_cache

from apps.accounts.forms import AcceptForm, ForgottenForm, ResetForm, SetupForm, SignInForm
from apps.accounts.models import AccountLink, SetupLink
from apps.accounts.secrets import digest
from apps.accounts.services import passwords
from apps.accounts.services.setup import create_first_administrator
from apps.accounts.views.provider import provider_name
from apps.common.views import Crumb, FormPage

public = method_decorator([login_not_required, never_cache], name="dispatch")


class SignIn(LoginView):
    form_class = SignInForm

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs) | {"provider": provider_name()}


class OneTimePage(FormPage):
    """Whoever holds a dead link is told how to get another, and not only that there is no such page."""

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        try:
            return super().dispatch(request, *args, **kwargs)
        except Http404:
            return render(request, "account/dead_link.html", {"is_setup": isinstance(self, Setup)}, status=404)


@public
class Setup(OneTimePage):
    title = "Create the first administrator"
    intro = "You start with the administrator, operator, finance and security roles, and can hand them on."
    form_class = SetupForm
    submit_label = "Create account"

    def check_access(self) -> None:
        get_object_or_404(SetupLink, digest=digest(self.kwargs["secret"]))

    def perform(self, form: SetupForm) -> HttpResponse:
        user = create_first_administrator(self.kwargs["secret"], **form.cleaned_data)
        return perform_login(self.request, user)


@public
class UseLink(OneTimePage):
    """Opening the link does not use it up, since mail scanners open links too."""

    template_name = "account/link.html"
    submit_label = "Save and sign in"

    @cached_property
    def link(self) -> AccountLink:
        return get_object_or_404(AccountLink.objects.opened_by(self.kwargs["secret"]))

    @property
    def title(self) -> str:
        return "Set up your account" if self.link.user.is_unclaimed else "Reset your password"

    @property
    def intro(self) -> str:
        return f"For {self.link.user.email}."

    @property
    def provider(self) -> str:
        """Offered only where a first single sign-on would open this account."""
        return provider_name() if self.link.user.is_unclaimed and not self.link.user.given_roles else ""

    def get_form_class(self) -> type[Form]:
        return AcceptForm if self.link.user.is_unclaimed else ResetForm

    def get_initial(self) -> dict[str, Any]:
        return {"name": self.link.user.name}

    def perform(self, form: Form) -> HttpResponse:
        user = passwords.use_link(self.kwargs["secret"], **form.cleaned_data)
        logout(self.request)
        return perform_login(self.request, user)


@public
class Forgotten(FormPage):
    template_name = "account/forgotten.html"
    title = "Reset your password"
    form_class = ForgottenForm
    submit_label = "Send me a link"

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Sign in", reverse("account_login"))]

    @property
    def has_mail(self) -> bool:
        return bool(settings.MAIL_SERVER)

    def perform(self, form: ForgottenForm) -> HttpResponse:
        email = form.cleaned_data["email"].lower()
        if not self.has_mail:
            raise ValidationError("This portal sends no e-mail.")
        if not ratelimit.consume(self.request, action="reset_password", key=email):
            raise ValidationError("Too many links have been asked for. Try again later.")
        passwords.request_reset(email)
        return self.done(f"If {email} signs in here with a password, a link is on its way.", "account_login")
