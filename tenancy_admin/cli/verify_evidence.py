import json
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenancy_admin.cli.exit_codes import DONE, FAILED, INCONCLUSIVE
from tenancy_gateway.environment import SettingError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    from tenancy_probe.evidence.verification import Verification

SUMMARY = "Check that an evidence pack is as it was built. It needs no installation and no network."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the pack, as it was downloaded")
    parser.add_argument(
        "--public-key", type=Path, metavar="FILE", help="the installation's, as PEM, from the pack's page in the portal"
    )
    parser.add_argument("--digest", type=_digest, help="the pack's digest, from the portal or the audit log")
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def handle(options: Namespace) -> int:
    from tenancy_probe.evidence.verification import verify

    public_key = _public_key(options.public_key) if options.public_key else None
    try:
        with options.file.open("rb") as file:
            result = verify(file, options.digest, public_key)
    except OSError as error:
        raise SettingError(f"Cannot read {options.file}: {error.strerror}.") from error
    compared = options.digest is not None
    print(json.dumps(_document(result, compared)) if options.json else _text(result, compared))
    if not result.intact:
        return FAILED
    return DONE if result.authentic else INCONCLUSIVE


def _public_key(path: Path) -> "Ed25519PublicKey":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        with suppress(ValueError, UnsupportedAlgorithm):
            if isinstance(key := load_pem_public_key(path.read_bytes()), Ed25519PublicKey):
                return key
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from error
    raise SettingError(f"{path} is not an Ed25519 public key in PEM. Copy it from the pack's page in the portal.")


def _digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", digest := text.strip().lower()):
        raise ArgumentTypeError("a digest is 64 hexadecimal digits")
    return digest


def _document(result: "Verification", compared: bool) -> dict[str, Any]:
    verdict = {"intact": result.intact, "problems": result.problems, "digest": result.digest, "compared": compared}
    verdict |= {"signed": result.signed, "authentic": result.authentic}
    if (manifest := result.manifest) is None:
        return verdict
    return verdict | {
        "from": str(manifest.first_day),
        "to": str(manifest.last_day),
        "files": len(manifest.files),
        "audit_entries": result.audit_entries,
        "audit_head": str(manifest.trail.head),
    }


def _text(result: "Verification", compared: bool) -> str:
    if not result.intact:
        return "\n".join(["This pack does NOT verify.", *(f"- {problem}" for problem in result.problems)])
    if result.authentic:
        verdict = "is intact, and was signed by the key that you gave."
    elif result.signed:
        verdict = "agrees with itself, but is NOT authenticated. Give --public-key, with the key from the portal."
    else:
        verdict = "agrees with itself, but is NOT authenticated: it has no signature. Build it again to get one."
    return (
        "The pack for {from} to {to} {verdict}\nFiles: {files:,}. Audit entries: {audit_entries:,}.\n"
        "Digest: {digest}{same}\nAudit head: {audit_head}"
    ).format_map(_document(result, compared) | {"verdict": verdict, "same": ", as you gave" if compared else ""})
