"""A bounded stream of calls in the background, while a test does something to the servers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.waiting import eventually

MOST_CALLS = 5_000


class Load:
    def __init__(self):
        self.stopped = threading.Event()
        self.results = []
        self.failures = []

    def run(self, call):
        for _ in range(MOST_CALLS):
            if self.stopped.wait(0.02):
                return
            try:
                self.results.append(call())
            except Exception as error:
                self.failures.append(error)

    def go_on(self):
        """Waits until some more calls have ended."""
        target = len(self.results) + len(self.failures) + 6
        eventually(lambda: len(self.results) + len(self.failures) >= target)


@contextmanager
def under_load(*calls):
    """Repeats each call in a thread of its own, from before the block until after it."""
    load = Load()
    with ThreadPoolExecutor() as threads:
        for call in calls:
            threads.submit(load.run, call)
        try:
            load.go_on()
            yield load
            load.go_on()
        finally:
            load.stopped.set()
