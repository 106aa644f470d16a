import gc
import os
import signal
import socket
from threading import Event
from typing import Any

from django.core.management.base import BaseCommand

from apps.usage.consumer import consume


class Command(BaseCommand):
    help = "Stores the gateways' usage records as they arrive, until SIGTERM or SIGINT."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        stop = Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        # Or each large batch would have the collector walk all of Django again.
        gc.freeze()
        consume(f"{socket.gethostname()}:{os.getpid()}", stop)
