from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller

from tenancy_admin.settings.connections import mail_server
from tests.support.servers import free_port


class Mailbox:
    """A real SMTP server. It is down until `start`, and a test may script its answers to messages."""

    def __init__(self):
        self.port = free_port()
        self.messages = []
        self.recipients = []
        self.answers = []
        self.controller = None

    def start(self, **options):
        self.controller = Controller(
            self,
            hostname="127.0.0.1",
            port=self.port,
            server_hostname="mail.test",
            ready_timeout=60,
            **options,
        )
        self.controller.start()
        return self

    async def handle_DATA(self, server, session, envelope):
        answer = self.answers.pop(0) if self.answers else "250 OK"
        if answer in ("250 OK", "hang up"):
            self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
            self.recipients += envelope.rcpt_tos
        if answer == "hang up":
            server.transport.abort()
        return answer


@pytest.fixture
def mailbox(settings):
    box = Mailbox()
    settings.MAIL_SERVER = mail_server(f"smtp://127.0.0.1:{box.port}")
    yield box
    if box.controller:
        box.controller.stop()
