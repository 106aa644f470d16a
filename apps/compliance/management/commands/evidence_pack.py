import json
import os
from argparse import ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import IO, Any

from django.core.exceptions import ValidationError
from django.core.management import CommandError, CommandParser
from django.utils import timezone

from apps.common.permissions import command_line
from apps.compliance import services
from apps.gateways.management.base import WRONG_CALL, ServiceCommand


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"write a day as YYYY-MM-DD, not {text!r}") from None


class Command(ServiceCommand):
    help = "Write the evidence for a period as one archive. `tenancy-admin verify-evidence` checks it."
    runs_before_release = True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE", help="the ZIP archive to make; it must not exist")
        parser.add_argument("--from", dest="first_day", type=_day, required=True, metavar="DAY", help="the first day")
        parser.add_argument("--to", dest="last_day", type=_day, metavar="DAY", help="the last day; today by default")
        parser.add_argument("--json", action="store_true", help="print the result as JSON")

    def handle(self, *args: Any, **options: Any) -> None:
        actor, path, last_day = command_line(), options["file"], options["last_day"] or timezone.localdate()
        try:
            with _new_file(path) as file:
                pack = services.build_pack_now(actor, first_day=options["first_day"], last_day=last_day)
                file.writelines(services.download_pack(actor, pack))
        except ValidationError as error:
            raise CommandError(" ".join(error.messages), returncode=WRONG_CALL) from error
        except OSError as error:
            raise CommandError(f"Cannot write {path}: {error.strerror}.") from error
        if options["json"]:
            facts = {"pack": pack.pk, "file": str(path), "size": pack.size, "digest": pack.digest}
            self.stdout.write(json.dumps(facts | {"public_key": pack.public_key}))
        else:
            self.stdout.write(f"{pack} is in {path}.\nDigest: {pack.digest}\nIt verifies with this key:")
            self.stdout.write(pack.public_key)


@contextmanager
def _new_file(path: Path) -> Iterator[IO[bytes]]:
    """For its owner's eyes only, and gone again if it is not finished."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
    except BaseException:
        path.unlink()
        raise
