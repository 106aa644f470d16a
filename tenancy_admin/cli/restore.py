import json
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tenancy_admin.cli.exit_codes import DONE
from tenancy_admin.cli.locate import named_folder
from tenancy_admin.stack.folder import DataFolder

SUMMARY = "Make an installation from a backup, in an empty folder, with new salts."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def handle(options: Namespace) -> int:
    from tenancy_admin.stack.backup.restoring import restore

    folder = named_folder() or DataFolder.default(demo=False)
    report = restore(options.file.absolute(), folder)
    if options.json:
        print(json.dumps({"data_dir": str(folder.path), **report}))
    else:
        print(f"Restored into {folder.path}. New salts: {report['new_salts']}. Keys on hold: {report['held_keys']}.")
        print(f"Start it with the same flags as before: tenancy-admin up --data-dir {shlex.quote(str(folder.path))}")
        print("No key is served until an operator has confirmed the list in the portal.")
    return DONE
