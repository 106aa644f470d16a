import json
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tenancy_admin.cli.backup import add_passphrase_options, read_passphrase
from tenancy_admin.cli.exit_codes import DONE
from tenancy_admin.cli.locate import named_folder
from tenancy_admin.stack.folder import DataFolder

SUMMARY = "Make an installation from a backup, in an empty folder, with new salts."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    one_of = parser.add_mutually_exclusive_group()
    one_of.add_argument("--identity", type=Path, metavar="FILE", help="the age or SSH secret key that opens the backup")
    add_passphrase_options(one_of)
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def handle(options: Namespace) -> int:
    from tenancy_admin.stack.backup.archive import Opener
    from tenancy_admin.stack.backup.restore import restore

    folder = named_folder() or DataFolder.default(demo=False)
    opener = Opener.from_identity_file(options.identity) if options.identity else None
    if passphrase := read_passphrase(options):
        opener = Opener(passphrase=passphrase)
    report = restore(options.file.absolute(), folder, opener)
    if options.json:
        print(json.dumps({"data_dir": str(folder.path), **report}))
    else:
        print(f"Restored into {folder.path}. New salts: {report['new_salts']}. Keys on hold: {report['held_keys']}.")
        if report["enter_again"]:
            print("The backup did not bring these credentials:", *report["enter_again"], sep="\n- ")
        print(f"Start it with the same flags as before: tenancy-admin up --data-dir {shlex.quote(str(folder.path))}")
        print("It serves nobody and sends nothing until an administrator has reviewed and released it, by this link:")
        print(report["release_url"])
    return DONE
