"""The real LiteLLM proxy on a free loopback port. Tests that use it carry the marker `real_engine`."""

import os
import secrets
import shlex
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests
import yaml

from tenancy_admin.stack.host import free_port
from tests.support.engines import _end_group

PATIENCE_SECONDS = 240


@dataclass(frozen=True)
class RunningProxy:
    url: str  # Without /v1.
    master_key: str
    output: Path  # All that it has printed.

    def manage(self, method: str, path: str, **options) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": f"Bearer {self.master_key}"}
            return session.request(method, self.url + path, headers=headers, timeout=60, **options)


@contextmanager
def litellm_proxy(
    folder: Path,
    config: dict,
    *,
    database_url: str | None = None,
    environment: Mapping[str, str] | None = None,
    flags: Sequence[str] = (),
) -> Iterator[RunningProxy]:
    """Writes `config.yaml` into the folder, where a plug-in must already be."""
    command = os.environ.get("LITELLM_COMMAND")
    if not command:
        pytest.fail("Set LITELLM_COMMAND to a command that runs the LiteLLM proxy on loopback.", pytrace=False)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    port = free_port()
    variables = {name: value for name, value in os.environ.items() if name not in ("DATABASE_URL", "PYTHONPATH")}
    variables |= {"LITELLM_MASTER_KEY": f"sk-{secrets.token_hex(24)}", "PYTHONUNBUFFERED": "1"}
    variables |= ({"DATABASE_URL": database_url} if database_url else {}) | dict(environment or {})
    proxy = RunningProxy(f"http://127.0.0.1:{port}", variables["LITELLM_MASTER_KEY"], folder / "litellm.out")
    arguments = [*shlex.split(command), "--config", str(folder / "config.yaml"), "--port", str(port), *flags]
    with proxy.output.open("ab") as output:
        # Not in the checkout, from which LiteLLM would import our packages.
        process = subprocess.Popen(
            arguments, cwd=folder, env=variables, stdout=output, stderr=output, start_new_session=True
        )
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not _is_alive(proxy):
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"LiteLLM did not start:\n{proxy.output.read_text()[-4000:]}", pytrace=False)
            time.sleep(0.1)
        yield proxy
    finally:
        _end_group(process)


def _is_alive(proxy: RunningProxy) -> bool:
    try:
        return proxy.manage("GET", "/health/liveliness").ok
    except requests.RequestException:
        return False
