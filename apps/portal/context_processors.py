from typing import Any

from django.http import HttpRequest

from apps.common.permissions import Permission


def frame(request: HttpRequest) -> dict[str, Any]:
    """Lets a template ask `{% if can.review_requests %}`."""
    user = getattr(request, "user", None)
    if user is None or not user.is_authenticated:
        return {}
    return {"can": {permission.value: user.can(permission) for permission in Permission}}
