"""Kills one service after another. The product's own supervisor brings each back."""

import random
import time
from collections import Counter
from contextlib import suppress

import psutil

from benchmarks.soak.waiting import until
from tenancy_admin.stack.supervisor import say
from tests.support.installation import Installation

# Between one's return and the next one's death.
PAUSE_SECONDS = (0.5, 2.0)


def kill_in_turn(installation: Installation, seconds: float, chance: random.Random) -> Counter[str]:
    """In a new order each round. The first round is finished however short the time."""
    kills: Counter[str] = Counter()
    names = sorted(installation.services)
    deadline = time.monotonic() + seconds
    while not kills or time.monotonic() < deadline:
        for name in chance.sample(names, len(names)):
            if kills[name] and time.monotonic() > deadline:
                break
            time.sleep(chance.uniform(*PAUSE_SECONDS))
            say(f"Killing {name}")
            _kill(installation, name)
            kills[name] += 1
    return kills


def _kill(installation: Installation, name: str) -> None:
    victim = until(f"{name} runs", lambda: (entry := installation.services[name]).alive and entry)
    leader = psutil.Process(victim.pid)
    for process in [leader, *leader.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    until(f"{name} is back", lambda: (entry := installation.services[name]).started and entry.birth != victim.birth)
