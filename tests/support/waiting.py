import time

import pytest


def eventually(condition, seconds=120):
    """Waits for a true result and returns it. The limit only ends a test that would otherwise hang."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Still not true after {seconds} seconds: {condition}")
        time.sleep(pause)
        # A long wait is for a busy process, which needs the core more than the question does.
        pause = min(pause * 1.2, 0.25)
    return result
