"""Pages for people who are not signed in."""

import json
import logging
from enum import StrEnum, auto
from functools import cached_property
from typing import Any

from allauth.account.utils import get_next_redirect_url, perform_login
from allauth.account.views import LoginView
from allauth.core import ratelimit
from allauth.socialaccount.adapter import get_adapter
from allauth.socialaccount.models import SocialLogin
from allauth.socialaccount.providers.openid_connect import views as oidc
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import logout, update_session_auth_hash
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import PermissionDenied, ValidationError
from django.forms import Form
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.decorators import method_decorator
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST
from requests import RequestException

from apps.accounts.claims import Claims, read_claims
from apps.accounts.forms import AcceptForm, ForgottenForm, ResetForm, SetupForm, SignInForm
from apps.accounts.models import AccountLink, SetupLink, User
from apps.accounts.secrets import digest
from apps.accounts.services import sign_in
from apps.accounts.services.sign_in import create_first_administrator
from apps.common.views import Crumb, FormPage

logger = logging.getLogger(__name__)

# The trip to the identity provider and back.


# allauth's name for the one provider. tenancy_admin.settings.connections gives it the same.
PROVIDER_ID = "sso"
# What allauth lets through when discovery fails, or answers with something other than a provider's document.
DISCOVERY_ERRORS = (RequestException, KeyError)


class SignOnPurpose(StrEnum):
    SIGN_IN = auto()
    LINK = auto()
    TEST = auto()


def provider_name() -> str:
    """Blank without single sign-on."""
    return settings.OIDC_NAME if settings.OIDC_ISSUER else ""


def redirect_to_provider(request: HttpRequest, purpose: SignOnPurpose) -> HttpResponse:
    if not provider_name():
        raise Http404
    # Without `prompt` the provider would silently pick whoever used this browser last.
    parameters = {} if purpose is SignOnPurpose.SIGN_IN else {"prompt": "login"}
    provider = get_adapter().get_provider(request, PROVIDER_ID)
    try:
        # allauth keeps `data` in the session, so the purpose cannot be changed on the way.
        return provider.redirect(
            request, "login", get_next_redirect_url(request), data=purpose.value, auth_params=parameters
        )
    except DISCOVERY_ERRORS as error:
        return refuse_sign_on(request, error)


@login_not_required
@require_POST
def start_sign_on(request: HttpRequest) -> HttpResponse:
    return redirect_to_provider(request, SignOnPurpose.SIGN_IN)


@login_not_required
@require_GET
@never_cache
def provider_callback(request: HttpRequest, provider_id: str) -> HttpResponse:
    """allauth checks the state and redeems the code, then calls `finish_sign_on` or `refuse_sign_on` through the
    adapter.
    """
    try:
        return oidc.callback(request, provider_id)
    except DISCOVERY_ERRORS as error:
        return refuse_sign_on(request, error)


def finish_sign_on(request: HttpRequest, login: SocialLogin) -> HttpResponse:
    purpose, received = SignOnPurpose(login.state["data"]), login.account.extra_data
    try:
        claims = read_claims(received.get("id_token", {}), received.get("userinfo", {}))
        if purpose is SignOnPurpose.SIGN_IN:
            return _sign_in(request, claims, login.get_redirect_url(request))
        if not request.user.is_authenticated:
            raise PermissionDenied
        return (_link if purpose is SignOnPurpose.LINK else _test)(request, request.user, claims)
    except ValidationError as error:
        return _refuse(request, " ".join(error.messages), status=403)


def refuse_sign_on(request: HttpRequest, error: Exception | None) -> HttpResponse:
    if error is None:
        if request.GET.get("error") == "access_denied":
            return _refuse(request, "The sign-in was cancelled, or the identity provider refused it.", status=403)
        # Anyone can write a link with these parameters, so they are logged and not shown.
        logger.warning("A single sign-on came back with no usable code. Its error: %.200r", request.GET.get("error"))
        return _refuse(request, "The sign-in took too long, or the identity provider could not finish it.", status=400)
    logger.warning("The identity provider failed: %r", error)
    reason = "The identity provider gave no valid answer. The portal's log has the cause."
    return _refuse(request, reason, status=502)


def _sign_in(request: HttpRequest, claims: Claims, next_url: str | None) -> HttpResponse:
    try:
        user = sign_in.sign_on(claims)
    except ValidationError as error:
        sign_in.record_refusal(claims, " ".join(error.messages))
        raise
    logout(request)
    if claims.groups_withheld:
        messages.warning(request, sign_in.GROUPS_WITHHELD)
    return perform_login(request, user, redirect_url=next_url)


def _link(request: HttpRequest, user: User, claims: Claims) -> HttpResponse:
    sign_in.link_identity(user, claims)
    update_session_auth_hash(request, user)
    messages.success(request, f"From now on, sign in with {provider_name()}.")
    return redirect("account")


def _test(request: HttpRequest, user: User, claims: Claims) -> HttpResponse:
    context: dict[str, Any] = {
        "claims": claims,
        "received": json.dumps(claims.received, indent=2, sort_keys=True, ensure_ascii=False),
        "groups_claim": settings.OIDC_GROUPS_CLAIM,
        "preview": sign_in.preview_sign_on(user, claims),
    }
    return render(request, "socialaccount/test.html", context)


def _refuse(request: HttpRequest, reason: str, *, status: int) -> HttpResponse:
    return render(request, "socialaccount/refused.html", {"reason": reason}, status=status)


# Pages for people who are not signed in.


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
        user = sign_in.use_link(self.kwargs["secret"], **form.cleaned_data)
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
        sign_in.request_reset(email)
        return self.done(f"If {email} signs in here with a password, a link is on its way.", "account_login")
