"""Keeps generated addresses from being looked up or called."""

import socket
from contextlib import contextmanager

import pytest

from tenancy_admin.stack.host import LOOPBACK


@contextmanager
def fenced(*ports):
    """Python can reach only these loopback ports. All else fails as an absent server would, before any packet."""
    allowed = {(LOOPBACK, port) for port in ports}

    def only_allowed(real):
        def connect(self, address):
            if address not in allowed:
                raise ConnectionRefusedError(f"The test does not let {address} be called.")
            return real(self, address)

        return connect

    def getaddrinfo(host, port, *_, **__):
        if (host, port) not in allowed:
            no_lookup(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (host, port))]

    def no_lookup(host, *_):
        raise socket.gaierror(socket.EAI_NONAME, f"The test does not let {host!r} be looked up.")

    def no_datagram(*_):
        raise PermissionError("The test lets no datagram be sent.")

    with pytest.MonkeyPatch.context() as patch:
        for name in ("connect", "connect_ex"):
            patch.setattr(socket.socket, name, only_allowed(getattr(socket.socket, name)))
        patch.setattr(socket.socket, "sendto", no_datagram)
        patch.setattr(socket, "getaddrinfo", getaddrinfo)
        for name in ("gethostbyname", "gethostbyname_ex", "gethostbyaddr", "getnameinfo"):
            patch.setattr(socket, name, no_lookup)
        yield
