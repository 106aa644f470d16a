import json
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from apps.common.errors import Unavailable
from apps.gateways.models import NOT_RELEASED, KeyHold
from apps.tenants.models import Tenant

WRONG_CALL = 2


class ServiceCommand(BaseCommand):
    """A service's refusal ends it with a message and no traceback. With --json, the one document is the error."""

    # Only for one that reaches nothing but the installation's own servers.
    runs_before_release = False

    def execute(self, *args: Any, **options: Any) -> str | None:
        try:
            if not self.runs_before_release and KeyHold.in_force():
                raise CommandError(f"{NOT_RELEASED} `tenancy-admin manage release_link` prints the link.")
            return super().execute(*args, **options)
        except (CommandError, ValidationError, Unavailable) as error:
            message = " ".join(error.messages) if isinstance(error, ValidationError) else str(error)
            if options.get("json"):
                self.stdout.write(json.dumps({"error": message}))
            raise CommandError(message, returncode=getattr(error, "returncode", 1)) from error

    def say(self, news: str) -> None:
        self.stderr.write(news, style_func=str)


def tenant_called(slug: str) -> Tenant:
    if tenant := Tenant.objects.filter(slug=slug).first():
        return tenant
    raise CommandError(f"No tenant has the short name {slug!r}. Its page shows it.", returncode=WRONG_CALL)
