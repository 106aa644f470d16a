"""The trip to the identity provider and back."""

import json
import logging
from enum import StrEnum, auto
from typing import Any

from allauth.account.utils import get_next_redirect_url, perform_login
from allauth.socialaccount.adapter import get_adapter
from allauth.socialaccount.models import SocialLogin
from allauth.socialaccount.providers.openid_connect import views as oidc
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import logout, update_session_auth_hash
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST
from requests import RequestException

from apps.accounts.claims import Claims, read_claims
from apps.accounts.models import User
from apps.accounts.services import identities

logger = logging.getLogger(__name__)

# allauth's name for the one provider. tenancy_admin.settings.connections gives it the same.
PROVIDER_ID = "sso"
# What allauth lets through when discovery fails, or answers with something other than a provider's document.
DISCOVERY_ERRORS = (RequestException, KeyError)


class Errand(StrEnum):
    SIGN_IN = auto()
    LINK = auto()
    TEST = auto()


def provider_name() -> str:
    """Blank without single sign-on."""
    return settings.OIDC_NAME if settings.OIDC_ISSUER else ""


def depart(request: HttpRequest, errand: Errand) -> HttpResponse:
    if not provider_name():
        raise Http404
    # Without `prompt` the provider would silently pick whoever used this browser last.
    parameters = {} if errand is Errand.SIGN_IN else {"prompt": "login"}
    provider = get_adapter().get_provider(request, PROVIDER_ID)
    try:
        # allauth keeps `data` in the session, so the errand cannot be changed on the way.
        return provider.redirect(
            request, "login", get_next_redirect_url(request), data=errand.value, auth_params=parameters
        )
    except DISCOVERY_ERRORS as error:
        return fail(request, error)


@login_not_required
@require_POST
def start(request: HttpRequest) -> HttpResponse:
    return depart(request, Errand.SIGN_IN)


@login_not_required
@require_GET
@never_cache
def callback(request: HttpRequest, provider_id: str) -> HttpResponse:
    """allauth checks the state and redeems the code, then calls `arrive` or `fail` through the adapter."""
    try:
        return oidc.callback(request, provider_id)
    except DISCOVERY_ERRORS as error:
        return fail(request, error)


def arrive(request: HttpRequest, login: SocialLogin) -> HttpResponse:
    errand, received = Errand(login.state["data"]), login.account.extra_data
    try:
        claims = read_claims(received.get("id_token", {}), received.get("userinfo", {}))
        if errand is Errand.SIGN_IN:
            return _sign_in(request, claims, login.get_redirect_url(request))
        if not request.user.is_authenticated:
            raise PermissionDenied
        return (_link if errand is Errand.LINK else _test)(request, request.user, claims)
    except ValidationError as error:
        return _refuse(request, " ".join(error.messages), status=403)


def fail(request: HttpRequest, error: Exception | None) -> HttpResponse:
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
        user = identities.sign_on(claims)
    except ValidationError as error:
        identities.record_refusal(claims, " ".join(error.messages))
        raise
    logout(request)
    if claims.groups_withheld:
        messages.warning(request, identities.GROUPS_WITHHELD)
    return perform_login(request, user, redirect_url=next_url)


def _link(request: HttpRequest, user: User, claims: Claims) -> HttpResponse:
    identities.link_identity(user, claims)
    update_session_auth_hash(request, user)
    messages.success(request, f"From now on, sign in with {provider_name()}.")
    return redirect("account")


def _test(request: HttpRequest, user: User, claims: Claims) -> HttpResponse:
    context: dict[str, Any] = {
        "claims": claims,
        "received": json.dumps(claims.received, indent=2, sort_keys=True, ensure_ascii=False),
        "groups_claim": settings.OIDC_GROUPS_CLAIM,
        "preview": identities.preview_sign_on(user, claims),
    }
    return render(request, "socialaccount/test.html", context)


def _refuse(request: HttpRequest, reason: str, *, status: int) -> HttpResponse:
    return render(request, "socialaccount/refused.html", {"reason": reason}, status=status)
