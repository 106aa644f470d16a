"""docker-compose.yml's own commands and settings, run as plain processes.

Only what a container would give them is replaced: volumes by folders, and host names by loopback ports.
"""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest
import requests

from tenancy_admin.stack import compose
from tenancy_admin.stack.installation import Installation
from tenancy_admin.stack.nginx import worker_account
from tenancy_admin.stack.packages import install_servers
from tenancy_admin.stack.redis import Redis
from tests.stack.test_compose import SERVICES, UnopenedVault
from tests.support.installation import FROM_CHECKOUT, clean_environment, free_port_pair
from tests.support.servers import ScratchPostgres, free_port, running
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


class Host:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.volumes = folder, stack, folder / "volumes"
        self.port = free_port_pair()
        self.ports = {name: free_port() for name in ("postgres", "redis", "vault", "portal", "gateway", "nginx")}
        self.volumes.mkdir()

    def local(self, text, service=""):
        ports = self.ports
        for old, new in {
            "postgres:5432": f"127.0.0.1:{ports['postgres']}",
            "redis:6379": f"127.0.0.1:{ports['redis']}",
            "vault:8200": f"127.0.0.1:{ports['vault']}",
            "portal:8000": f"127.0.0.1:{ports['portal']}",
            "gateway:8000": f"127.0.0.1:{ports['gateway']}",
            "nginx:8002": f"127.0.0.1:{ports['nginx']}",
            "0.0.0.0:8000": f"127.0.0.1:{self.port}",
            "0.0.0.0:8001": f"127.0.0.1:{self.port + 1}",
            "0.0.0.0:8002": f"127.0.0.1:{ports['nginx']}",
            f"resolver {compose.DOCKER_RESOLVER} valid=5s;": "",
            " resolve;": ";",
            "/var/lib/tenancy-admin": str(self.folder),
        }.items():
            text = text.replace(old, new)
        if not service:
            return text
        config = next((one.split("-config:")[0] for one in SERVICES[service]["volumes"] if ":/config" in one), "")
        own = {"0.0.0.0": "127.0.0.1", "8000": str(ports.get(service))}
        return own.get(text) or (
            text.replace("127.0.0.1:8000", f"127.0.0.1:{ports.get(service)}")
            .replace("/config", str(self.volumes / config))
            .replace("/tmp/ready", str(self.folder / f"{service}.ready"))
        )

    def start(self, service, *more, **variables):
        program, *arguments = (self.local(part, service) for part in SERVICES[service]["command"])
        given = SERVICES[service].get("environment", {})
        given = {name: self.local(value, service) for name, value in given.items() if "$" not in value}
        command = [*{"python": [sys.executable], "tenancy-admin": FROM_CHECKOUT}[program], *arguments, *more]
        return self.spawn(command, service, env=clean_environment(**given, **variables))

    def spawn(self, command, name, **options):
        log = self.stack.enter_context((self.folder / f"{name}.log").open("w"))
        process = self.stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log, **options))
        self.stack.callback(process.terminate)
        return process

    def is_healthy(self, service):
        _, program, *arguments = (self.local(part, service) for part in SERVICES[service]["healthcheck"]["test"])
        command = [sys.executable if program == "python" else program, *arguments]
        return subprocess.run(command, capture_output=True).returncode == 0

    def log(self, service):
        return (self.folder / f"{service}.log").read_text()


def test_the_services_start_pass_their_health_checks_and_serve_through_nginx(tmp_path):
    with ExitStack() as stack:
        host, programs = Host(tmp_path, stack), install_servers()
        assert host.start("configure", "--root", host.volumes, TENANCY_PORT=str(host.port)).wait() == 0
        for file in host.volumes.glob("*/*"):
            file.write_text(host.local(file.read_text()))
        made, ports = Installation.read(host.volumes / compose.INSTALLATION), host.ports
        for server in (
            ScratchPostgres(programs, tmp_path / "postgres", tmp_path, ports["postgres"], made.postgres_password),
            Redis(programs, tmp_path / "redis", tmp_path, ports["redis"], made.redis_password),
            UnopenedVault(programs, tmp_path / "vault", tmp_path, ports["vault"], {}),
        ):
            stack.enter_context(running(server))
        opening = ["--vault-url", host.local(compose.VAULT_URL), "--ready-file", tmp_path / "keyholder.ready"]
        host.start("keyholder", "--root", host.volumes, *opening)
        eventually(lambda: host.is_healthy("keyholder"))
        assert host.start("prepare").wait() == 0, host.log("prepare")

        lasting = ("portal", "worker", "beat", "consumer", "gateway")
        for service in lasting:
            host.start(service)
        for service in lasting:
            eventually(lambda service=service: host.is_healthy(service))
        user = ["-g", f"user {worker_account()};"] if worker_account() else []
        nginx = [programs / "sbin/nginx", "-p", "./", "-c", "nginx.conf", "-e", "stderr", *user]
        host.spawn(nginx, "nginx", cwd=host.volumes / "nginx")

        settings = json.loads((host.volumes / "portal/settings.json").read_text())
        external = clean_environment(**{f"TENANCY_{name.upper()}": str(value) for name, value in settings.items()})
        eventually(lambda: subprocess.run([*FROM_CHECKOUT, "status"], env=external).returncode == 0)
        setup_url = json.loads(host.log("prepare").splitlines()[-1])["setup_url"]
        assert "administrator" in requests.get(setup_url).text
        assert requests.get(f"{settings['gateway_url']}/models").status_code == 401
        assert all(json.loads(line)["message"] for service in lasting for line in host.log(service).splitlines())
