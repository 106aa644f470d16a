from functools import cached_property

from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.approvals.models import AccessRequest
from apps.common.views import Crumb, Titled


class OneRequest(Titled):
    @cached_property
    def access_request(self) -> AccessRequest:
        return get_object_or_404(AccessRequest.objects.visible_to(self.user), pk=self.kwargs["pk"])

    def check_access(self) -> None:
        self.check_request(self.access_request)
        super().check_access()

    def check_request(self, access_request: AccessRequest) -> None:
        """For a page that needs more than being able to see the request."""

    @property
    def crumbs(self) -> list[Crumb]:
        return [
            ("Requests", reverse("requests")),
            (f"Request {self.kwargs['pk']}", self.access_request.get_absolute_url()),
        ]
