"""Whether two URLs are one server under different spellings."""

import socket
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit


def same_server(first_url: str, second_url: str) -> bool:
    """Two DNS names never count as one, since an ingress serves many engines from one address."""
    first, second = urlsplit(first_url), urlsplit(second_url)
    if (_port(first), first.path) != (_port(second), second.path):
        return False
    hosts = str(first.hostname), str(second.hostname)
    if hosts[0] == hosts[1]:
        return True
    return any(map(_is_literal, hosts)) and not _addresses(hosts[0]).isdisjoint(_addresses(hosts[1]))


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _is_literal(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return host == "localhost"
    return True


def _addresses(host: str) -> set[object]:
    try:
        return {info[4][0] for info in socket.getaddrinfo(host, None)}
    except OSError:
        return set()
