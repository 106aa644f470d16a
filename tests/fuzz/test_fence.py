import socket

import pytest

from tenancy_admin.stack.host import LOOPBACK
from tests.fuzz.fence import fenced


def test_only_the_named_port_is_reached_and_no_name_is_looked_up():
    with socket.create_server((LOOPBACK, 0)) as inside, socket.create_server((LOOPBACK, 0)) as outside:
        port = inside.getsockname()[1]
        with fenced(port):
            socket.create_connection((LOOPBACK, port)).close()
            for address in (outside.getsockname(), ("localhost", port)):
                with pytest.raises(socket.gaierror, match="does not let"):
                    socket.create_connection(address)
                with socket.socket() as direct, pytest.raises(ConnectionRefusedError, match="does not let"):
                    direct.connect(address)
