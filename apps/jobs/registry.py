"""An app declares its kinds of job in `jobs`. Their steps and all schedules are registered in `tasks`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, ClassVar, Self

import msgspec

from apps.common.errors import Unavailable

if TYPE_CHECKING:
    from apps.jobs.models import Job


class JobKind(msgspec.Struct, omit_defaults=True):
    """A subclass's fields are the job's arguments. The app that enqueues it declares it; a later one may define it."""

    # Stored with each job, so a change needs a migration.
    name: ClassVar[str]
    title: ClassVar[str]

    @classmethod
    def of(cls, job: "Job") -> Self:
        return msgspec.convert(job.arguments, cls)


class PushConfig(JobKind):
    name, title = "push_config", "Push config"

    # Of the one gateway to read back from, or empty for all.
    gateway: str = ""


class JobFailed(Exception):
    """Trying again will not help until a person has acted. The message says what they should do."""


class NotItsTurn(Unavailable):
    """Other work is ahead. Nothing is wrong, so this counts as no attempt, unless it goes on for long."""


@dataclass(frozen=True)
class Step:
    """`run` may be called again after a crash, so it must be idempotent. It returns a note for the page.

    Raising `Unavailable` makes the job wait and resume by itself.
    """

    # Stored with its note. A job resumes at the first step that has none.
    name: str
    label: str
    run: Callable[["Job"], str]


@dataclass(frozen=True)
class Definition:
    kind: type[JobKind]
    steps: tuple[Step, ...]
    # Runs when a person presses Retry, in that transaction.
    on_retry: Callable[["Job"], object] | None = None


@dataclass(frozen=True)
class Schedule:
    every: timedelta
    run: Callable[[], object]


DEFINITIONS: dict[str, Definition] = {}
SCHEDULES: dict[str, Schedule] = {}
PAUSES: list[Callable[[], object]] = []


def define(kind: type[JobKind], *steps: Step, on_retry: Callable[["Job"], object] | None = None) -> None:
    DEFINITIONS[kind.name] = Definition(kind, steps, on_retry)


def schedule(name: str, every: timedelta, run: Callable[[], object]) -> None:
    SCHEDULES[name] = Schedule(every, run)


def pause_while(condition: Callable[[], object]) -> None:
    """No job or schedule runs while it holds. They wait, and lose nothing."""
    PAUSES.append(condition)


def paused() -> bool:
    return any(condition() for condition in PAUSES)
