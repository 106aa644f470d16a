"""What the stack needs of its machine: ports, private files, and an account to run as."""

import errno
import os
import pwd
import random
import socket
from collections.abc import Container
from pathlib import Path

from tenancy_admin.stack.errors import StackError

LOOPBACK = "127.0.0.1"
# Below the range that systems give to outgoing connections, which could take a restarting server's port.
PRIVATE_PORTS = range(20000, 32768)


def free_port(avoid: Container[int] = ()) -> int:
    for port in random.SystemRandom().sample(PRIVATE_PORTS, 200):
        if port not in avoid and is_free(port):
            return port
    raise StackError(f"No free port was found between {PRIVATE_PORTS[0]} and {PRIVATE_PORTS[-1]}.")


def is_free(port: int) -> bool:
    try:
        _bind(LOOPBACK, port)
    except OSError:
        return False
    return True


def require_free(host: str, port: int, purpose: str) -> None:
    try:
        _bind(host, port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StackError(
                f"Port {port}, for {purpose}, is already in use. Free it, or choose another with --port."
            ) from error
        raise StackError(f"Cannot listen on {address(host, port)} for {purpose}: {error.strerror}.") from error


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _bind(host: str, port: int) -> None:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((host, port))


# Files


def write_private(path: Path, content: str | bytes) -> None:
    """Replace a file in one step, so that a crash leaves the old one, and never let others read it."""
    draft = path.with_name(path.name + ".new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


# Accounts


def unprivileged() -> tuple[int, int] | None:
    """The user and group ids for servers that must not run as root, or None when we are not root."""
    if os.geteuid() != 0:
        return None
    nobody = pwd.getpwnam("nobody")
    return nobody.pw_uid, nobody.pw_gid
