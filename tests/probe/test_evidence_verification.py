import hashlib
import io
import json
import random
import stat
import subprocess
import sys
from datetime import UTC, date, datetime
from zipfile import ZIP_BZIP2, ZipFile, ZipInfo

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tenancy_admin.cli import main
from tenancy_probe.evidence import verification
from tenancy_probe.evidence.manifest import (
    MANIFEST,
    NOTICE,
    REPORT,
    SIGNATURE,
    TRAIL,
    Manifest,
    Trail,
    TrailLink,
    Writer,
)
from tenancy_probe.evidence.verification import verify

KEY = Ed25519PrivateKey.generate()
AFTER = TrailLink(10, "a" * 64)


def chain(count=4):
    entries, previous = [], AFTER.hash
    for number in range(11, 11 + count):
        entry = {"number": number, "time": "2024-03-01T00:00:00.000000+00:00", "actor": "a", "actor_id": None}
        entry |= {"action": "x", "target": "t", "target_type": "y", "target_id": "1", "tenant": "", "details": {}}
        digest = hashlib.sha256(json.dumps([previous, *entry.values()], separators=(",", ":")).encode()).hexdigest()
        entries.append(entry | {"previous_hash": previous, "hash": digest})
        previous = digest
    return entries


def build(lines=None, key=KEY, **files):
    """The manifest is true to the files, whatever they hold. Its trail is that of `chain`."""
    lines = chain() if lines is None else lines
    trail = b"".join((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n" for line in lines)
    file, day = io.BytesIO(), date(2024, 3, 1)
    with ZipFile(file, "w") as archive:
        writer = Writer(archive)
        for name, content in ({REPORT: b"<p>Report</p>", TRAIL: trail, "keys.csv": b"one,two"} | files).items():
            writer.add(name, [content])
        extent = Trail(AFTER, TrailLink(14, chain()[-1]["hash"]))
        manifest = Manifest(2, NOTICE, "", 1, day, day, datetime.now(UTC), extent, writer.files).encode()
        digest = writer.seal(manifest, key.sign(manifest))
    return file.getvalue(), digest


PACK, DIGEST = build()


def repack(changes=None, *added):
    """None takes a file out."""
    file = io.BytesIO()
    with ZipFile(io.BytesIO(PACK)) as original, ZipFile(file, "w") as copy:
        files = {name: original.read(name) for name in original.namelist()} | (changes or {})
        for name, content in [*files.items(), *added]:
            if content is not None:
                copy.writestr(name, content)
    return file.getvalue()


def problems(content, digest=None):
    return verify(io.BytesIO(content), digest).problems


def member(name, **attributes):
    info = ZipInfo(name)
    for attribute, value in attributes.items():
        setattr(info, attribute, value)
    return info


def test_a_pack_verifies_as_built_and_when_zipped_again():
    assert problems(PACK, DIGEST) == problems(repack(), DIGEST) == []


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"keys.csv": b"one,six"}, "'keys.csv' was altered: its hash"),
        ({"keys.csv": b"one"}, "'keys.csv' was altered: its size"),
        ({"keys.csv": None}, "'keys.csv' is missing"),
        ({"more.csv": b""}, "'more.csv' was added"),
        ({"\x1b[2Jintact": b""}, r"'\x1b[2Jintact' was added"),
        ({SIGNATURE: None}, "'manifest.sig' is missing"),
        ({SIGNATURE: b"more than a signature" * 9}, "'manifest.sig' is not a signature"),
        ({MANIFEST: None}, "has no manifest.json"),
        ({MANIFEST: b'{"format": 3}'}, "from a later release"),
        ({MANIFEST: b'{"x":' + b"[" * 100_000}, "manifest.json is damaged"),
        ({MANIFEST: b" " * (verification.MAX_MANIFEST_BYTES + 1)}, "larger than any pack's"),
    ],
)
def test_a_change_to_the_files_is_named(changes, problem):
    (found,) = problems(repack(changes))

    assert problem in found


def test_a_forgery_with_a_manifest_to_match_is_caught_by_the_digest():
    forged, _ = build(**{"keys.csv": b"forged"})

    assert problems(forged) == []
    assert "digest is not the one" in problems(forged, DIGEST)[0]


FIRST, SECOND, THIRD, LAST = chain()


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ([FIRST, SECOND | {"actor": "b"}, THIRD, LAST], "entry 12 does not match its hash"),
        ([FIRST, SECOND | {"previous_hash": "b" * 64}, THIRD, LAST], "entry 12 does not match its hash"),
        ([FIRST, THIRD, LAST], "entry 13 follows entry 11"),
        ([FIRST, THIRD | {"action": "installation.restored"}, LAST], "entry 13 does not match its hash"),
        ([SECOND, THIRD, LAST], "entry 12 follows entry 10"),
        ([FIRST, SECOND, THIRD], "ends at 13:"),
        (chain(5), "ends at 15:"),
        ([FIRST, SECOND | {"approved": True}], "after entry 11 is not an audit entry"),
        ([FIRST, b'{"details": {"a":' + b"[" * 100_000], "after entry 11 is not an audit entry"),
    ],
)
def test_the_chain_is_worked_out_again_even_if_the_manifest_matches(lines, problem):
    (found,) = problems(build(lines)[0])

    assert problem in found


@pytest.mark.parametrize("name", ["../outside", "/absolute", "a/../../b", "C:\\file", "folder/"])
def test_a_name_that_would_leave_the_folder_is_refused_even_if_listed(name):
    assert problems(build(**{name: b""})[0]) == [f"{name!a} has a name that is not safe to unpack."]


def test_a_link_a_second_copy_and_a_prefix_are_refused():
    link = member("keys.csv", external_attr=stat.S_IFLNK << 16)
    with pytest.warns(UserWarning, match="Duplicate name"):
        doubled = repack({}, ("keys.csv", b"one,two"))

    assert problems(repack({"keys.csv": None}, (link, b"one,two"))) == ["'keys.csv' is not a plain file."]
    assert problems(doubled) == ["'keys.csv' is in the archive more than once."]
    assert problems(b"#!/bin/sh\n" + PACK) == ["Something was added to the archive outside its files."]


def test_an_archive_that_would_take_too_much_is_not_unpacked(monkeypatch):
    assert "compressed in a way" in problems(repack({}, (member("x", compress_type=ZIP_BZIP2), b"0")))[0]

    monkeypatch.setattr(verification, "MAX_UNPACKED_BYTES", 10**5)
    assert "too much to check" in problems(build(zeros=bytes(10**5))[0])[0]


def test_no_damage_crashes_it_or_passes_with_other_content():
    def contents(content):
        with ZipFile(io.BytesIO(content)) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    chance = random.Random(1)
    for _ in range(600):
        damaged = bytearray(PACK)
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        assert problems(bytes(damaged), DIGEST) or contents(damaged) == contents(PACK)
    assert all(problems(PACK[:length]) for length in range(0, len(PACK), 37))


@pytest.fixture
def key_file(tmp_path):
    (path := tmp_path / "key.pem").write_bytes(
        KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    return str(path)


def with_manifest(changes, **fields):
    """What a forger does: the manifest is made true to the changed files."""
    with ZipFile(io.BytesIO(PACK)) as archive:
        manifest = json.loads(archive.read(MANIFEST)) | fields
    for name in changes.keys() & manifest["files"]:
        manifest["files"][name] = {"size": len(changes[name]), "sha256": hashlib.sha256(changes[name]).hexdigest()}
    return repack(changes | {MANIFEST: json.dumps(manifest)})


@pytest.mark.parametrize(
    ("content", "with_key", "without"),
    [
        pytest.param(PACK, 0, 3, id="as built"),
        pytest.param(repack({"keys.csv": b"forged"}), 1, 1, id="altered"),
        pytest.param(with_manifest({"keys.csv": b"forged"}), 1, 3, id="altered, with its manifest"),
        pytest.param(build(key=Ed25519PrivateKey.generate())[0], 1, 3, id="signed by another key"),
        pytest.param(with_manifest({SIGNATURE: None}, format=1), 3, 3, id="of the unsigned format"),
    ],
)
def test_the_command_exits_0_only_against_the_key_that_signed(tmp_path, capsys, key_file, content, with_key, without):
    (path := tmp_path / "pack.zip").write_bytes(content)

    assert main(["verify-evidence", str(path), "--public-key", key_file, "--json"]) == with_key
    assert json.loads(capsys.readouterr().out)["authentic"] is (with_key == 0)
    assert main(["verify-evidence", str(path)]) == without
    assert "is intact" not in capsys.readouterr().out


def test_a_digest_can_fail_a_pack_but_not_authenticate_it_and_a_bad_file_is_a_wrong_call(tmp_path, key_file):
    path = tmp_path / "pack.zip"
    assert main(["verify-evidence", str(path)]) == 2

    path.write_bytes(PACK)
    assert main(["verify-evidence", str(path), "--digest", DIGEST]) == 3
    assert main(["verify-evidence", str(path), "--digest", "0" * 64, "--public-key", key_file]) == 1
    assert main(["verify-evidence", str(path), "--public-key", str(path)]) == 2
    assert main(["verify-evidence", str(path), "--public-key", str(tmp_path / "none")]) == 2


def test_the_command_needs_no_installation_and_no_django(tmp_path, key_file):
    (tmp_path / "pack.zip").write_bytes(PACK)
    script = "import sys; sys.modules['django'] = None; from tenancy_admin.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "verify-evidence", "pack.zip", "--digest", DIGEST.upper(), "--json"]
    command += ["--public-key", key_file]

    done = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, check=True)

    assert json.loads(done.stdout).items() >= {"intact": True, "digest": DIGEST, "audit_entries": 4}.items()
