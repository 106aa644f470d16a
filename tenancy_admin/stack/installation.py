"""What is decided once for an installation and kept for its life."""

import secrets
from collections.abc import Collection
from pathlib import Path

import msgspec

from tenancy_admin.stack import host, vault_access
from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.host import write_private
from tenancy_admin.stack.vault_access import AppRole


def _secret() -> str:
    return secrets.token_hex(32)


def _approles() -> dict[str, AppRole]:
    return {role: AppRole.generate() for role in vault_access.ROLES}


class Installation(msgspec.Struct):
    demo: bool
    secret_key: str = msgspec.field(default_factory=_secret)
    postgres_password: str = msgspec.field(default_factory=_secret)
    redis_password: str = msgspec.field(default_factory=_secret)
    demo_engine_key: str = msgspec.field(default_factory=_secret)
    # Whether LiteLLM stands in for the built-in gateway.
    litellm: bool = False
    litellm_master_key: str = msgspec.field(default_factory=lambda: f"sk-{_secret()}")
    litellm_postgres_password: str = msgspec.field(default_factory=_secret)
    approles: dict[str, AppRole] = msgspec.field(default_factory=_approles)
    ports: dict[str, int] = {}

    @classmethod
    def load(cls, path: Path, *, demo: bool) -> "Installation":
        """The installation that the file describes, or a new one if there is no file."""
        if not path.exists():
            return cls(demo)
        found = cls.read(path)
        if demo and not found.demo:
            raise StackError(
                f"{path.parent} holds a real installation, and --demo would let anyone sign in to it. "
                "Leave out --demo, or give the demo its own folder with --data-dir."
            )
        if found.demo and not demo:
            raise StackError(
                f"{path.parent} holds a demo, which cannot become a real installation. "
                "Add --demo, or choose a new folder with --data-dir."
            )
        return found

    @classmethod
    def read(cls, path: Path) -> "Installation":
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            raise StackError(f"{path} is damaged ({error}). Restore it from a copy.") from error

    def choose_gateway(self, path: Path, *, litellm: bool) -> None:
        if path.exists() and self.litellm != litellm:
            raise StackError(
                f"{path.parent} was made {'with' if self.litellm else 'without'} --litellm (under docker-compose, the "
                "litellm profile), and its keys work only at that gateway. Start it the same way, or start a new one."
            )
        self.litellm = litellm

    def save(self, path: Path) -> None:
        write_private(path, msgspec.json.format(msgspec.json.encode(self)))

    def settings(self, role: str) -> dict[str, object]:
        """The fields of `Config` that do not depend on where the servers are."""
        return {
            "secret_key": self.secret_key,
            "vault_mount": vault_access.MOUNT,
            "vault_role_id": self.approles[role].role_id,
            "vault_secret_id": self.approles[role].secret_id,
            "demo": self.demo,
        }

    def choose_ports(self, names: Collection[str], reserved: Collection[int]) -> None:
        """Each service keeps its last port while that is free, since pools are registered by URL."""
        for name in names:
            last = self.ports.get(name)
            if last is None or last in reserved or not host.is_free(last):
                self.ports[name] = host.free_port(avoid={*reserved, *self.ports.values()})
