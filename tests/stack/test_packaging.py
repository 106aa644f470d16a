"""The distribution, installed with only its own dependencies, away from the checkout."""

import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
import requests

from tests.support.installation import Installation, clean_environment

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]


def run(*command):
    subprocess.run(command, check=True, env=clean_environment())


def wheel(source, folder):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "-w", folder, source)
    [built] = folder.glob("*.whl")
    return built


def test_a_git_url_gives_the_same_files_as_the_checkout(tmp_path):
    from_git, from_checkout = wheel(f"git+{ROOT.as_uri()}", tmp_path / "git"), wheel(ROOT, tmp_path / "checkout")

    assert set(ZipFile(from_git).namelist()) == set(ZipFile(from_checkout).namelist())


@pytest.mark.exhaustive
def test_an_installed_copy_runs_the_demo(tmp_path):
    # The lock's versions, so that a release elsewhere cannot change the result. pip takes no hashes here.
    pins = re.findall(r"^\S+==[^\\\n]+", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
    (tmp_path / "pins.txt").write_text("\n".join(pins))
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(
        programs / "pip",
        "install",
        "--quiet",
        "--no-compile",
        "--constraint",
        tmp_path / "pins.txt",
        wheel(ROOT, tmp_path),
    )

    with Installation(tmp_path, "--demo", command=[programs / "tenancy-admin"]) as installation:
        demo = installation.demo
        reply = requests.post(
            f"{demo['gateway_url']}/chat/completions",
            headers={"Authorization": f"Bearer {demo['tenants'][0]['key']}"},
            json={
                "model": demo["model"],
                "messages": [{"role": "user", "content": "Hello"}],
                "max_tokens": 4,
            },
        )
        assert reply.status_code == 200, reply.text

        page = requests.get(demo["portal_url"])
        assets = re.findall(r'"(/static/[^"]+)"', page.text)
        assert page.status_code == 200
        assert {requests.get(demo["portal_url"] + asset).status_code for asset in assets} == {200}
        assert installation.status()["healthy"]
