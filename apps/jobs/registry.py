"""Each app's `tasks` module says here what its jobs consist of, and what it runs on a timer."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from apps.common.errors import Unavailable
from apps.jobs.kinds import JobKind

if TYPE_CHECKING:
    from apps.jobs.models import Job


class JobFailed(Exception):
    """Trying again will not help until a person has acted. The message says what they should do."""


class NotItsTurn(Unavailable):
    """Other work is ahead. Nothing is wrong, so this counts as no attempt, unless it goes on for long."""


@dataclass(frozen=True)
class Step:
    """`run` may be called again after a crash, so it must be idempotent. It returns a note for the page.

    Raising `Unavailable` makes the job wait and resume by itself.
    """

    label: str
    run: Callable[["Job"], str]


@dataclass(frozen=True)
class Schedule:
    every: timedelta
    run: Callable[[], object]


STEPS: dict[str, tuple[Step, ...]] = {}
ON_RETRY: dict[str, Callable[["Job"], object]] = {}
SCHEDULES: dict[str, Schedule] = {}
PAUSES: list[Callable[[], object]] = []


def define(kind: JobKind, *steps: Step, on_retry: Callable[["Job"], object] | None = None) -> None:
    """`on_retry` runs when a person presses Retry, in that transaction."""
    STEPS[kind] = steps
    if on_retry:
        ON_RETRY[kind] = on_retry


def schedule(name: str, every: timedelta, run: Callable[[], object]) -> None:
    SCHEDULES[name] = Schedule(every, run)


def pause_while(condition: Callable[[], object]) -> None:
    """No job or schedule runs while it holds. They wait, and lose nothing."""
    PAUSES.append(condition)


def paused() -> bool:
    return any(condition() for condition in PAUSES)
