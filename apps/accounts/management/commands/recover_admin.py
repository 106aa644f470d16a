import json
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError, CommandParser

from apps.accounts.models import LinkPurpose
from apps.accounts.services.people import recover_administrator
from apps.common.permissions import command_line


class Command(BaseCommand):
    help = (
        "Make someone an administrator and print a one-time link that sets their password. Their old "
        "password, second factor, single-sign-on identity, sessions and API tokens stop working."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("email", help="The person's e-mail address. They are added if they are new.")
        parser.add_argument("--json", action="store_true", help="Print one JSON document.")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            invitation = recover_administrator(command_line(), options["email"])
        except ValidationError as error:
            raise CommandError(" ".join(error.messages), returncode=2) from error
        if options["json"]:
            self.stdout.write(json.dumps({"email": invitation.user.email, "link": invitation.link}))
        else:
            lifetime = LinkPurpose.RESET.lifetime_in_words
            self.stdout.write(f"{invitation.user.email} is an administrator. This link works once, for {lifetime}:")
            self.stdout.write(invitation.link)
