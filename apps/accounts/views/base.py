from collections.abc import Sequence
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.cache import add_never_cache_headers

from apps.common.views import Crumb, FormPage, Titled


def show_once(view: Titled, template_name: str, **context: Any) -> HttpResponse:
    """Answers the POST itself. After a redirect the secret would have had to wait somewhere."""
    response = render(view.request, template_name, {"view": view, **context})
    add_never_cache_headers(response)
    return response


class AccountForm(FormPage):
    """A form under the account page."""

    @property
    def crumbs(self) -> Sequence[Crumb]:
        return [("Your account", reverse("account"))]


class ConfirmedForm(AccountForm):
    """Its form asks for the password or a code again, and so needs to know whose."""

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"user": self.user}
