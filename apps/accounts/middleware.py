from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.utils.deprecation import MiddlewareMixin

from apps.accounts.services.sign_in import lacks_second_factor

SECOND_FACTOR_NEEDED = "Your roles need a second factor. Sign in to the portal to add one."
STILL_OPEN = {"second-factor-add", "account_logout"}


class RequireSecondFactor(MiddlewareMixin):
    """Asked on every request, so that a new policy or a new role binds sessions that are open already."""

    def process_view(self, request: HttpRequest, *view: Any) -> HttpResponse | None:
        match = request.resolver_match
        if not request.user.is_authenticated or match is None or match.view_name in STILL_OPEN:
            return None
        if not lacks_second_factor(request.user):
            return None
        if match.namespace == "api":
            return JsonResponse({"detail": SECOND_FACTOR_NEEDED}, status=403)
        return redirect("second-factor-add")
