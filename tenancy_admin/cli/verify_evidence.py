import json
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenancy_admin.cli.exit_codes import DONE, FAILED
from tenancy_gateway.environment import SettingError

if TYPE_CHECKING:
    from tenancy_probe.evidence.verification import Result

SUMMARY = "Check that an evidence pack is as it was built. It needs no installation and no network."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the pack, as it was downloaded")
    parser.add_argument("--digest", type=_digest, help="the pack's digest, from the portal or the audit log")
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def handle(options: Namespace) -> int:
    from tenancy_probe.evidence.verification import verify

    try:
        with options.file.open("rb") as file:
            result = verify(file, options.digest)
    except OSError as error:
        raise SettingError(f"Cannot read {options.file}: {error.strerror}.") from error
    compared = options.digest is not None
    print(json.dumps(_document(result, compared)) if options.json else _text(result, compared))
    return DONE if result.intact else FAILED


def _digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", digest := text.strip().lower()):
        raise ArgumentTypeError("a digest is 64 hexadecimal digits")
    return digest


def _document(result: "Result", compared: bool) -> dict[str, Any]:
    verdict = {"intact": result.intact, "problems": result.problems, "digest": result.digest, "compared": compared}
    if (manifest := result.manifest) is None:
        return verdict
    return verdict | {
        "from": str(manifest.first_day),
        "to": str(manifest.last_day),
        "files": len(manifest.files),
        "audit_entries": manifest.trail.head.number - manifest.trail.after.number,
        "audit_head": str(manifest.trail.head),
    }


def _text(result: "Result", compared: bool) -> str:
    if not result.intact:
        return "\n".join(["This pack does NOT verify.", *(f"- {problem}" for problem in result.problems)])
    summary = (
        "The pack for {from} to {to} is intact. Files: {files:,}. Audit entries: {audit_entries:,}.\n"
        "Digest: {digest}\nAudit head: {audit_head}\n"
    ).format_map(_document(result, compared))
    if compared:
        return f"{summary}The digest is the one that you gave."
    return f"{summary}That shows only that it agrees with itself. Compare the digest with the one in the portal."
