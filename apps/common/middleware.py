import logging
import re
import uuid
from collections.abc import Callable

from django import db
from django.http import HttpRequest, HttpResponse, JsonResponse

from tenancy_gateway.logs import on_behalf_of

logger = logging.getLogger(__name__)

Handler = Callable[[HttpRequest], HttpResponse]


def health(get_response: Handler) -> Handler:
    """Answers before the Host header is checked, because supervisors call by address."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path == "/healthz":
            return HttpResponse("ok\n", content_type="text/plain")
        if request.path == "/readyz":
            return _readiness()
        return get_response(request)

    return middleware


def _readiness() -> HttpResponse:
    """The database alone decides: without Redis or Vault, pages still work and jobs wait."""
    try:
        with db.connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM django_migrations LIMIT 1")
    except db.Error:
        return HttpResponse("The database is not answering, or is not prepared.\n", "text/plain", status=503)
    return HttpResponse("ok\n", content_type="text/plain")


def identify(get_response: Handler) -> Handler:
    """Gives the request an id, which its log lines, its jobs and its reply all carry."""

    def middleware(request: HttpRequest) -> HttpResponse:
        given = request.headers.get("X-Tenancy-Request-Id", "")
        request_id = given if re.fullmatch(r"[0-9a-f]{32}", given) else uuid.uuid4().hex
        with on_behalf_of(request_id):
            response = get_response(request)
            if request.method not in ("GET", "HEAD", "OPTIONS") and (match := request.resolver_match):
                # The route's name and not the path, which may be a one-time link.
                logger.info("%s %s answered %d.", request.method, match.view_name, response.status_code)
        response["X-Request-Id"] = request_id
        return response

    return middleware


def refuse_nul(get_response: Handler) -> Handler:
    """PostgreSQL cannot look for a NUL, so any view that passed one on would fail."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if "\x00" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return JsonResponse({"detail": "The address holds a NUL character."}, status=400)
        return get_response(request)

    return middleware
