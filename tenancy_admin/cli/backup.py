import getpass
import json
import sys
from argparse import ArgumentParser, Namespace, _MutuallyExclusiveGroup
from pathlib import Path

from tenancy_admin.cli.exit_codes import DONE
from tenancy_admin.cli.locate import select_installation
from tenancy_gateway.environment import SettingError

SUMMARY = "Save an installation that `up` runs to one file. It holds no salt, and credentials only if it is encrypted."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    one_of = parser.add_mutually_exclusive_group()
    one_of.add_argument(
        "--recipient", action="append", metavar="KEY", help="encrypt to this age or SSH public key; may be repeated"
    )
    add_passphrase_options(one_of)
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def add_passphrase_options(group: _MutuallyExclusiveGroup) -> None:
    group.add_argument("--passphrase", action="store_true", help="ask for the backup's passphrase")
    group.add_argument("--passphrase-file", type=Path, metavar="FILE", help="read it from this file's first line")


def read_passphrase(options: Namespace, *, twice: bool = False) -> str | None:
    if options.passphrase_file:
        try:
            return options.passphrase_file.read_text(encoding="utf-8-sig").partition("\n")[0]
        except UnicodeDecodeError:
            raise SettingError(f"{options.passphrase_file} must be text, in UTF-8.") from None
    if not options.passphrase:
        return None
    if not sys.stdin.isatty():
        raise SettingError("--passphrase needs a terminal to ask on. In a script, use --passphrase-file.")
    passphrase = getpass.getpass("Passphrase: ")
    if twice and getpass.getpass("Once more: ") != passphrase:
        raise SettingError("The two passphrases differ.")
    return passphrase


def handle(options: Namespace) -> int:
    from tenancy_admin.stack.backup.archive import Lock
    from tenancy_admin.stack.backup.create import back_up

    if not (folder := select_installation()):
        raise SettingError("No installation found. `backup` is for one that `up` made: name it with --data-dir.")
    lock = Lock.for_recipients(options.recipient) if options.recipient else None
    if (passphrase := read_passphrase(options, twice=True)) is not None:
        lock = Lock.for_passphrase(passphrase)
    file = options.file.absolute()
    made_at = back_up(folder, file, lock)
    if options.json:
        facts = {"file": str(file), "bytes": file.stat().st_size, "made_at": made_at.isoformat()}
        print(json.dumps(facts | {"encrypted": bool(lock)}))
    elif lock:
        print(f"Wrote {file}, encrypted. It holds the credentials, and no salt.")
    else:
        print(f"Wrote {file}. It holds the database, but no credential and no salt.")
        print("To keep engines' keys and second factors too, encrypt it with --recipient or --passphrase.")
    return DONE
