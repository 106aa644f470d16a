import io
import json
import tarfile
from datetime import UTC, datetime

import pytest

from tenancy_admin.stack.backup import archive, making
from tenancy_admin.stack.backup.making import back_up
from tenancy_admin.stack.backup.restoring import restore
from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.exposure import Exposure
from tenancy_admin.stack.folder import DataFolder
from tenancy_admin.stack.gateway_credential import replacement
from tenancy_admin.stack.installation import Installation
from tenancy_admin.stack.plan import PORTS, Plan
from tenancy_admin.stack.service import Command


@pytest.fixture
def backup(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    for name in archive.REQUIRED:
        (parts / name).write_text(f"the text of {name}" * 100)
    archive.pack(parts, tmp_path / "backup", release="0.0", made_at=datetime.now(UTC))
    return tmp_path / "backup"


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
        (lambda whole: whole.replace(b'"format":1', b'"format":2'), "newer release"),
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

    making._record(Plan(folder, installation, Exposure.unused(), tmp_path), tmp_path / "backup")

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
