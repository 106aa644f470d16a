import time
from collections.abc import Callable
from threading import Event
from typing import TypeVar

T = TypeVar("T")

# Only ends a wait that would otherwise hang.
PATIENCE_SECONDS = 120
# Ends every thread's wait, so that an interrupted run stops at once.
abandoned = Event()


class SoakError(Exception):
    """The run could not go on, so it proves nothing."""


def poll(attempt: Callable[[], T], seconds: float = PATIENCE_SECONDS) -> T:
    """The first true result, or the last false one when the time is up."""
    deadline = time.monotonic() + seconds
    while not (result := attempt()) and time.monotonic() < deadline:
        if abandoned.wait(0.2):
            raise SoakError("The run was abandoned.")
    return result


def until(what: str, attempt: Callable[[], T | None]) -> T:
    if not (result := poll(attempt)):
        raise SoakError(f"Waited {PATIENCE_SECONDS} s in vain until {what}.")
    return result
