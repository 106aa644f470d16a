import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError, CommandParser
from tqdm import tqdm

from apps.common.permissions import command_line
from apps.imports import services
from apps.imports.api import BadLineSerializer, LogImportSerializer
from apps.imports.logs.field_maps import SETTINGS, FieldMap
from apps.imports.models import BadLine, Format, LogImport

FAILED, WRONG_CALL = 1, 2


class Command(BaseCommand):
    help = "Read a gateway's log into the usage figures: JSON Lines, JSON or CSV, plain or gzip. It is safe to repeat."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--format", choices=Format.values, default="", help="detected if left out")
        parser.add_argument(
            "--map", action="append", default=[], metavar="SETTING=VALUE", help=f"one of: {', '.join(SETTINGS)}"
        )
        parser.add_argument("--map-file", type=Path, metavar="FILE", help="the same settings as a JSON object")
        parser.add_argument("--saved-map", default="", metavar="NAME", help="a field map saved in the portal")
        parser.add_argument("--gateway", default="", metavar="NAME", help="which gateway wrote the log")
        parser.add_argument("--pool", default="", metavar="SLUG", help="the pool of records that name none")
        parser.add_argument("--dry-run", action="store_true", help="show the counts, and store nothing")
        parser.add_argument("--json", action="store_true", help="print the result as JSON")

    def handle(self, *args: Any, **options: Any) -> None:
        code = FAILED
        try:
            log, bad = self.run(options)
        except ValidationError as error:
            log, bad = LogImport(error=" ".join(error.messages)), []
            code = FAILED if "file" in getattr(error, "error_dict", {}) else WRONG_CALL
        for remark in [*bad, *log.warnings]:
            self.stderr.write(str(remark), style_func=str)
        if options["json"]:
            lines = BadLineSerializer(bad, many=True).data
            self.stdout.write(json.dumps({**LogImportSerializer(log).data, "bad_lines": lines}))
        elif log.format:
            self.describe(log)
        if log.error:
            raise CommandError(log.error, returncode=code)

    def run(self, options: dict[str, Any]) -> tuple[LogImport, Sequence[BadLine]]:
        path = options["file"]
        chosen = services.LogOptions(options["format"], self.field_map(options), options["gateway"], options["pool"])
        with self.open(path) as file:
            if options["dry_run"]:
                return services.preview_log(command_line(), file, path.name, chosen)
            size = os.fstat(file.fileno()).st_size
            # Off a terminal every update is a line in someone's log.
            pause = 0.1 if sys.stderr.isatty() else 10
            with tqdm(desc=path.name, total=size, unit="B", unit_scale=True, mininterval=pause) as bar:

                def show(log: LogImport) -> None:
                    bar.set_postfix_str(f"{log.read:,} records", refresh=False)
                    bar.update(file.tell() - bar.n)

                log = services.import_log(command_line(), file, path.name, chosen, on_batch=show)
        return log, list(log.bad_lines.all()[: services.SHOWN_BAD_LINES])

    def open(self, path: Path) -> IO[bytes]:
        try:
            file = path.open("rb")
        except OSError as error:
            raise ValidationError(f"{path} cannot be read: {error.strerror}.") from error
        if not file.seekable():
            file.close()
            raise ValidationError(f"{path} is a pipe. Name a file, which may be gzip.")
        return file

    def field_map(self, options: dict[str, Any]) -> FieldMap:
        settings: Any = {}
        if path := options["map_file"]:
            with self.open(path) as file:
                try:
                    settings = json.load(file)
                except (ValueError, RecursionError) as error:
                    raise ValidationError(f"{path} is not JSON: {error}.") from error
        for pair in options["map"]:
            name, equals, value = pair.partition("=")
            if not equals:
                raise ValidationError(f"Write --map {pair} as SETTING=VALUE, such as time=timestamp.")
            if isinstance(settings, dict):
                settings[name.strip()] = value
        return services.find_map(options["saved_map"], settings)

    def describe(self, log: LogImport) -> None:
        self.stdout.write(f"Format: {Format(log.format).label}.")
        if log.first_at:
            self.stdout.write(f"From {log.first_at:%Y-%m-%d %H:%M:%S} to {log.last_at:%Y-%m-%d %H:%M:%S} UTC.")
        self.stdout.write(
            f"Read {log.read:,}: {log.stored:,} {'stored' if log.pk else 'to store'}, "
            f"{log.duplicates:,} duplicates, {log.rejected:,} rejected."
        )
