import os
import pwd


def unprivileged() -> tuple[int, int] | None:
    """The user and group ids for servers that must not run as root, or None when we are not root."""
    if os.geteuid() != 0:
        return None
    nobody = pwd.getpwnam("nobody")
    return nobody.pw_uid, nobody.pw_gid
