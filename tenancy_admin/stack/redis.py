from pathlib import Path

from tenancy_admin.stack.health import redis_problem
from tenancy_admin.stack.host import LOOPBACK, write_private
from tenancy_admin.stack.service import Command, Service


def configuration(host: str, port: int, password: str) -> str:
    return (
        f"bind {host}\n"
        f"port {port}\n"
        f"requirepass {password}\n"
        "appendonly yes\n"
        'save ""\n'
        # Usage records and queued jobs are not a cache.
        "maxmemory-policy noeviction\n"
    )


class Redis(Service):
    name = "redis"

    def __init__(self, programs: Path, folder: Path, logs: Path, port: int, password: str) -> None:
        super().__init__(logs)
        self.programs = programs
        self.folder = folder
        self.port = port
        self.password = password
        self.url = f"redis://:{password}@{LOOPBACK}:{port}/0"

    def prepare(self) -> Command:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(self.folder / "redis.conf", configuration(LOOPBACK, self.port, self.password))
        return Command([self.programs / "bin/redis-server", "./redis.conf"], self.folder)

    def answers(self) -> bool:
        return not redis_problem(self.url)
