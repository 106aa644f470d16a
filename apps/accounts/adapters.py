"""Where allauth asks this project what to do."""

import base64
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialLogin
from cryptography.fernet import Fernet, InvalidToken
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils.crypto import salted_hmac

from apps.accounts.models import User
from apps.accounts.services.people import find_person
from apps.accounts.services.sign_in import VISITOR
from apps.accounts.views import sign_in
from apps.audit.actions import Action
from apps.audit.services import record


class AccountAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def login(self, request: HttpRequest, user: User) -> None:
        super().login(request, user)
        record(user, Action.SIGNED_IN, user, single_sign_on=user.uses_single_sign_on)

    def authentication_failed(self, request: HttpRequest, **credentials: Any) -> None:
        # Not for unknown addresses: the log is permanent, and what was typed there may be a password.
        if user := find_person(credentials.get("email", "")):
            record(
                VISITOR,
                Action.SIGN_IN_REFUSED,
                user,
                reason="Wrong password",
                address=self.get_client_ip(request),
            )

    def _get_login_attempts_cache_key(self, request: HttpRequest, **credentials: Any) -> str:
        # allauth's has the Host header in it, so each port named there would get attempts of its own.
        return f"password {credentials.get('email', '').lower()}"

    def add_message(self, *args: Any, **kwargs: Any) -> None:
        """allauth's only say that someone signed in or out, which the next page shows."""


class SecondFactorAdapter(DefaultMFAAdapter):
    error_messages = DefaultMFAAdapter.error_messages | {
        "incorrect_code": "That code is wrong, or was used already. Try the next one, and check your phone's clock."
    }

    def encrypt(self, text: str) -> str:
        return self._cipher().encrypt(text.encode()).decode()

    def decrypt(self, encrypted_text: str) -> str:
        try:
            return self._cipher().decrypt(encrypted_text).decode()
        except InvalidToken:
            raise ValidationError(
                "Your second factor cannot be read, because the portal's secret key has changed. "
                "An administrator can reset your sign-in."
            ) from None

    def _cipher(self) -> Fernet:
        key = salted_hmac("accounts.second_factor", "", algorithm="sha256").digest()
        return Fernet(base64.urlsafe_b64encode(key))


class ProviderAdapter(DefaultSocialAccountAdapter):
    """allauth speaks the protocol. Which account an identity opens is never left to it."""

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        raise ImmediateHttpResponse(sign_in.finish_sign_on(request, sociallogin))

    def on_authentication_error(self, request: HttpRequest, *args: Any, **details: Any) -> None:
        raise ImmediateHttpResponse(sign_in.refuse_sign_on(request, details.get("exception")))
