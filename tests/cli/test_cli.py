import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tenancy_admin.cli import main
from tenancy_admin.stack.installation import Installation
from tests.support.installation import FROM_CHECKOUT, clean_environment
from tests.support.servers import free_port

TLS = ["--tls-certificate", "missing.pem", "--tls-key", "missing.key"]


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, **variables):
        environment = clean_environment(XDG_DATA_HOME=str(tmp_path), **variables)
        result = subprocess.run(
            [*FROM_CHECKOUT, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert "Traceback" not in result.stderr
        return result

    return run


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ([], "COMMAND"),
        (["upp"], "invalid choice"),
        (["up", "--port", "65535"], "--port must be a number"),
        (["up", "--listen", "somewhere"], "must be an IP address"),
        (["up", "--listen", "0.0.0.0"], "needs TLS"),
        (["up", "--listen", "0.0.0.0", *TLS], "needs --portal-url"),
        (["up", *TLS[:2]], "give both"),
        (["up", *TLS], "must be a PEM certificate"),
        (["up", *TLS, "--portal-url", "http://a.test"], "must start with https://"),
        (["up", "--portal-url", "https://a.test/path"], "must look like https://HOST"),
        (["up", "--vllm", "http://127.0.0.1:1"], "goes with --demo"),
        (["up", "--demo", "--vllm", "127.0.0.1:1"], "must be a URL"),
        (["up", "--litellm", ""], "must be a command"),
        (["up", "--litellm", "./no-such-litellm --debug"], "is not a program"),
        (["audit-verify"], "No installation found"),
        (["audit-verify", "--data-dir", "mistyped"], "mistyped. Check the folder's name"),
        (["run", "worker", "--threads", "-1"], "1 or more"),
        (["run", "portal", "--port", "70000"], "from 0 to 65535"),
        (["run", "worker"], "No installation found"),
        (["run", "gateway", "--port", "1", "--log-dir", "log"], "Set TENANCY_REDIS_URL"),
    ],
)
def test_a_wrong_call_exits_2_with_a_hint_and_makes_nothing(cli, tmp_path, arguments, hint):
    result = cli(*arguments)

    assert (result.returncode, result.stdout) == (2, "")
    assert hint in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_variable_cannot_turn_an_installation_into_a_demo(cli):
    result = cli("up", TENANCY_DEMO="true")

    assert result.returncode == 2
    assert "TENANCY_DEMO" in result.stderr


def test_a_variable_cannot_move_the_audit_head_out_of_a_backups_reach(cli):
    result = cli("up", *TLS, TENANCY_STATE_DIR="elsewhere")

    assert result.returncode == 2
    assert "decides TENANCY_STATE_DIR itself" in result.stderr


@pytest.mark.parametrize(
    ("demo", "flags", "hint"), [(False, ["--demo"], "holds a real installation"), (True, [], "holds a demo")]
)
def test_an_installation_is_a_demo_or_not_for_life(cli, tmp_path, demo, flags, hint):
    Installation(demo).save(tmp_path / "installation.json")

    for arguments in (["--data-dir", ".", "up", *flags], ["up", *flags, "--data-dir=."]):
        result = cli(*arguments)
        assert result.returncode == 1
        assert f"{tmp_path} {hint}" in result.stderr


def test_a_folder_keeps_the_gateway_that_it_was_made_with(cli, tmp_path):
    Installation(demo=False, litellm=True).save(tmp_path / "installation.json")

    result = cli("up", "--data-dir", tmp_path)

    assert result.returncode == 1
    assert "was made with --litellm" in result.stderr


def test_a_vllm_that_does_not_answer_is_named_at_once(cli):
    url = f"http://127.0.0.1:{free_port()}"

    result = cli("up", "--demo", "--vllm", f"{url}/v1/")

    assert result.returncode == 1
    assert f"The vLLM server at {url} does not answer" in result.stderr


# tests/release builds the parser of every other command.
@pytest.mark.parametrize("command", ["up", "status", "run", "scan", "verify", "manage"])
def test_help_needs_no_installation(cli, command):
    result = cli(command, "--help")

    assert result.returncode == 0
    assert f"tenancy-admin {command}" in result.stdout


@pytest.mark.parametrize("arguments", [["status"], ["backup", "file"], ["up"]])
def test_another_users_folder_is_named_without_a_traceback(tmp_path, monkeypatch, capsys, arguments):
    # Root, who may run these tests, is refused nothing.
    def refuse(path, **_):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    monkeypatch.setattr(os, "environ", clean_environment(TENANCY_DATA_DIR=str(tmp_path)))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "exists", refuse)
        patch.setattr(Path, "read_bytes", refuse)
        assert main(arguments) == 1

    assert "Run this as the user who owns" in capsys.readouterr().err


def test_the_command_line_loads_no_servers_client_until_a_command_needs_one():
    script = "import sys, tenancy_admin.cli; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not {"django", "hvac", "psycopg", "redis", "requests"} & set(loaded)


def test_json_is_one_document_even_with_no_installation(cli):
    status = cli("status", "--json")

    assert (status.returncode, json.loads(status.stdout)) == (1, {"healthy": False, "services": {}})
    assert "No installation found" in json.loads(cli("audit-verify", "--json").stdout)["error"]


def test_nothing_that_the_command_starts_may_dump_core():
    script = "import os; from tenancy_admin.cli import main; main(['vault-policies']); os.system('ulimit -c')"

    printed = subprocess.check_output(
        ["sh", "-c", 'ulimit -S -c "$(ulimit -H -c)"; exec "$@"', "sh", sys.executable, "-uc", script],
        env=clean_environment(),
        text=True,
    )

    assert printed.splitlines()[-1] == "0"
