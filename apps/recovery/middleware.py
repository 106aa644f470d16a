from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.utils.deprecation import MiddlewareMixin

from apps.gateways.models import NOT_RELEASED, KeyHold

STILL_OPEN = {"restore", "api:restore", "api:schema"}


class CloseUntilReleased(MiddlewareMixin):
    """A backup's passwords may have been changed since, and many pages call an engine or a gateway."""

    def process_view(self, request: HttpRequest, *view: Any) -> HttpResponse | None:
        match = request.resolver_match
        if match is None or match.view_name in STILL_OPEN or not KeyHold.in_force():
            return None
        if match.namespace == "api":
            return JsonResponse({"detail": NOT_RELEASED}, status=503)
        return render(request, "recovery/closed.html", status=503)
