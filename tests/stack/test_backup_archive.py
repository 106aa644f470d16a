import io
import json
import subprocess
import tarfile
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from pyrage import x25519

from tenancy_admin.cli import main
from tenancy_admin.stack.backup import archive, create
from tenancy_admin.stack.backup.archive import Lock, Opener
from tenancy_admin.stack.backup.create import back_up
from tenancy_admin.stack.backup.restore import restore
from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.exposure import Exposure
from tenancy_admin.stack.folder import DataFolder
from tenancy_admin.stack.gateway_credential import replacement
from tenancy_admin.stack.installation import Installation
from tenancy_admin.stack.packages import install, install_servers
from tenancy_admin.stack.plan import PORTS, Plan
from tenancy_admin.stack.service import Command
from tests.support import installation as running

AGE = "linux-64/age-1.3.1-hfc2019e_1.conda 08a4c0253f8a5059fb501092eaf370378d881a885134876d7324774fa5cfbbec"
PASSPHRASE = "correct horse battery staple"
# Made by release 0.1.0, of an installation with a tenant, a keyed pool, a retired one and an administrator.
OLD_BACKUP = Path(__file__).with_name("backup-0.1.0.tar.xz")


@pytest.fixture
def pack(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    for name in archive.REQUIRED:
        (parts / name).write_text(f"the text of {name}" * 100)

    def packed(lock=None):
        archive.pack(
            parts, tmp_path / "backup", archive.BackupManifest(archive.FORMAT, "0.0", datetime.now(UTC), {}), lock
        )
        return tmp_path / "backup"

    return packed


@pytest.fixture
def backup(pack):
    return pack()


@pytest.fixture(scope="module")
def age(tmp_path_factory):
    """The real tool, and a key that it made."""
    programs, identity = install("age", ["age"], AGE) / "bin", tmp_path_factory.mktemp("age") / "identity"
    subprocess.run([programs / "age-keygen", "-o", identity], check=True, capture_output=True)
    return SimpleNamespace(
        identity=identity,
        recipient=subprocess.check_output([programs / "age-keygen", "-y", identity], text=True).strip(),
        run=lambda *arguments: subprocess.check_output([programs / "age", *arguments]),
    )


def readable(content):
    """All that a plain archive tells whoever has it."""
    with tarfile.open(fileobj=io.BytesIO(content)) as opened:
        parts = {member.name: opened.extractfile(member).read() for member in opened}
    sql = subprocess.check_output([install_servers() / "bin/pg_restore", "-f-"], input=parts.pop(archive.DATABASE))
    return b"".join([*parts.values(), sql]).decode()


@pytest.mark.slow
def test_a_backup_of_the_first_release_restores_and_only_an_encrypted_one_holds_credentials_now(tmp_path, age):
    restored = running.Installation(tmp_path)
    report = json.loads(restored.cli("restore", OLD_BACKUP, "--json").stdout)
    assert report.items() >= {"new_salts": 1, "held_keys": 1, "enter_again": []}.items()
    assert restored.settings["currency"] == "EUR"

    assert restored.cli("backup", "plain").returncode == 0
    assert restored.cli("backup", "sealed", "--recipient", age.recipient).returncode == 0

    plain = readable((tmp_path / "plain").read_bytes())
    sealed = readable(age.run("--decrypt", "--identity", age.identity, tmp_path / "sealed"))
    secrets = ["old-engine-key", "old-mail-password", restored.secrets.secret_key, restored.secrets.litellm_master_key]
    assert [(secret in plain, secret in sealed) for secret in secrets] == [(False, True)] * 4
    assert "administrator@example.com" in plain
    assert '"settings_left_out":["email_url"]' in plain


def test_what_age_encrypted_is_opened_with_its_key_and_no_other(backup, tmp_path, age):
    (sealed := tmp_path / "sealed").write_bytes(age.run("--armor", "--recipient", age.recipient, backup))
    (parts := tmp_path / "unpacked").mkdir()

    with pytest.raises(StackError, match="Give --identity"):
        archive.unpack(sealed, parts)
    for wrong in (Opener([x25519.Identity.generate()]), Opener(passphrase=PASSPHRASE)):
        with pytest.raises(StackError, match="cannot be decrypted"):
            archive.unpack(sealed, parts, wrong)
    assert archive.unpack(sealed, parts, Opener.from_identity_file(age.identity)).release == "0.0"


def test_an_encrypted_backup_that_is_cut_short_leaves_the_folder_empty(pack, tmp_path, age):
    backup, folder = pack(Lock.for_recipients([age.recipient])), DataFolder(tmp_path / "data")
    backup.write_bytes(backup.read_bytes()[:-1])

    with pytest.raises(StackError, match="cannot be decrypted"):
        restore(backup, folder, Opener.from_identity_file(age.identity))

    assert list(folder.path.iterdir()) == [folder.run]


def test_a_passphrase_encrypts_the_whole_file(pack, tmp_path):
    backup = pack(Lock.for_passphrase(PASSPHRASE))
    (parts := tmp_path / "unpacked").mkdir()

    assert backup.read_bytes().startswith(b"age-encryption.org/v1\n-> scrypt")
    assert b"the text" not in backup.read_bytes()
    assert archive.unpack(backup, parts, Opener(passphrase=PASSPHRASE)).release == "0.0"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["backup", "new", "--recipient", "AGE-SECRET-KEY-1"], "A recipient is a public key"),
        (["backup", "new", "--recipient", ""], "A recipient is a public key"),
        (["backup", "new", "--passphrase-file", "empty"], "12 characters or more"),
        (["backup", "new", "--passphrase"], "needs a terminal"),
        (["restore", "new", "--identity", "empty"], "is not a key"),
    ],
)
def test_a_bad_key_or_passphrase_is_a_wrong_call(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENANCY_DATA_DIR", str(tmp_path))
    (tmp_path / "empty").touch()

    assert main(arguments) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: b"", "is not a backup"),
        (lambda whole: b"slug,name\n" * 100, "is not a backup"),
        (lambda whole: whole[: whole.index(b"text of vault")], "cut short"),
        (
            lambda whole: whole.replace(b"text of database", b"TEXT of database", 1),
            "database.dump is missing or altered",
        ),
        (lambda whole: whole.replace(b'"format":2', b'"format":3'), "newer release"),
        (lambda whole: whole.replace(b'"release":"0.0"', b'"release":"999"'), "newer release"),
    ],
)
def test_a_bad_file_is_refused_and_leaves_the_folder_empty(backup, tmp_path, damage, message):
    backup.write_bytes(damage(backup.read_bytes()))
    folder = DataFolder(tmp_path / "data")

    with pytest.raises(StackError, match=message):
        restore(backup, folder)

    assert list(folder.path.iterdir()) == [folder.run]


def test_a_member_cannot_choose_where_it_lands(backup, tmp_path):
    with tarfile.open(backup, "a") as file:
        file.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    (parts := tmp_path / "unpacked").mkdir()

    archive.unpack(backup, parts)

    assert not (tmp_path / "escaped").exists()
    assert {path.name for path in parts.iterdir()} == {archive.MANIFEST, *archive.REQUIRED}


def test_a_folder_with_an_installation_is_left_alone(backup, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/installation.json").write_text("{}")

    with pytest.raises(StackError, match="is not empty"):
        restore(backup, DataFolder(tmp_path / "data"))

    assert json.loads((tmp_path / "data/installation.json").read_text()) == {}


def test_a_second_try_does_not_clear_away_the_backup_itself(backup, tmp_path):
    folder = DataFolder(tmp_path / "data")
    folder.restoring.mkdir(parents=True)
    inside = backup.rename(folder / "backup")

    with pytest.raises(StackError, match="Move the backup out"):
        restore(inside, folder)

    assert inside.exists()


def test_a_half_restored_folder_is_not_backed_up(tmp_path):
    folder = DataFolder(tmp_path / "data")
    folder.restoring.mkdir(parents=True)
    folder.installation.write_text("{}")

    with pytest.raises(StackError, match="did not finish"):
        back_up(folder, tmp_path / "backup")


def test_a_backup_is_recorded_as_the_folders_owner_and_goes_on_if_that_fails(tmp_path, monkeypatch, capsys):
    folder, accounts = DataFolder(tmp_path), []
    installation = Installation(demo=False, ports=dict.fromkeys(PORTS, 1))
    installation.save(folder.installation)
    owner = folder.installation.stat()

    def refuse(command, **_):
        accounts.append(command.account)
        raise PermissionError

    monkeypatch.setattr("os.geteuid", lambda: owner.st_uid + 1)
    monkeypatch.setattr(Command, "spawn", refuse)

    create._record(Plan(folder, installation, Exposure.unused(), tmp_path), tmp_path / "backup")

    assert accounts == [(owner.st_uid, owner.st_gid)]
    assert "taken all the same" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [folder.installation]


def test_a_restore_works_on_its_own_servers_whatever_the_shell_names(tmp_path, monkeypatch):
    others = {"TENANCY_DATABASE_URL", "TENANCY_REDIS_URL_FILE", "TENANCY_VAULT_URL", "TENANCY_STATE_DIR"}
    for name in (*others, "TENANCY_CURRENCY"):
        monkeypatch.setenv(name, "of another installation")
    installation = Installation(demo=False, ports=dict.fromkeys(PORTS, 1))

    task = Plan(DataFolder(tmp_path), installation, Exposure.unused(), tmp_path).management_command("finish_restore")

    assert not others & task.command.environment.keys()
    assert "TENANCY_CURRENCY" in task.command.environment


def test_another_users_installation_is_left_as_it_is(tmp_path, monkeypatch):
    folder = DataFolder(tmp_path)
    folder.installation.write_text("{}")
    monkeypatch.setattr("os.geteuid", lambda: folder.installation.stat().st_uid + 1)

    with pytest.raises(StackError, match="Run this as that user"), folder.claimed():
        pass
    with pytest.raises(StackError, match="Run this as that user"), replacement(folder):
        pass
