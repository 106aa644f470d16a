import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tenancy_admin.cli.exit_codes import DONE
from tenancy_admin.cli.locate import select_installation
from tenancy_gateway.environment import SettingError

SUMMARY = "Save an installation that `up` runs to one file, which holds no salt."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def handle(options: Namespace) -> int:
    from tenancy_admin.stack.backup.making import back_up

    if not (folder := select_installation()):
        raise SettingError("No installation found. `backup` is for one that `up` made: name it with --data-dir.")
    file = options.file.absolute()
    made_at = back_up(folder, file)
    if options.json:
        print(json.dumps({"file": str(file), "bytes": file.stat().st_size, "made_at": made_at.isoformat()}))
    else:
        print(f"Wrote {file}. It holds no salt, but it holds the database and the engines' keys: keep it private.")
    return DONE
