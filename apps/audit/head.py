"""The newest hash, kept in a file, where someone who holds only the database cannot change it.

A chain that has lost its tail, or was hashed afresh after an edit, is sound in itself. Only this gives it away.
"""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings

from apps.audit.chain import START, Fault, Finding, Head, follow
from apps.audit.models import Entry

logger = logging.getLogger(__name__)


class NoHead(Exception):
    @property
    def finding(self) -> Finding:
        return Finding(Fault.NO_HEAD, None, f"{self} Without it, a cut-off or rewritten log would go unseen.")


def path() -> Path:
    return Path(settings.STATE_DIR) / "audit-head"


def read() -> Head:
    try:
        return Head.parse(path().read_text())
    except FileNotFoundError:
        raise NoHead(f"The head file {path()} is missing.") from None
    except (OSError, ValueError) as error:
        raise NoHead(f"The head file {path()} cannot be read ({type(error).__name__}).") from error


def compare(head: Head, whose: str = "the head file") -> Finding | None:
    """Whether the log still holds the entry that `head` names."""
    stored = Entry.objects.filter(number=head.number).values_list("hash", flat=True).first()
    if head == START or stored == head.hash:
        return None
    if stored is None:
        message = f"The log lacks entry {head.number}, which {whose} names. Its end was cut off."
        return Finding(Fault.CUT_OFF, head.number, message)
    message = f"Entry {head.number} has another hash than {whose} gives. The log was rewritten there or earlier."
    return Finding(Fault.REWRITTEN, head.number, message)


def begin() -> None:
    """For an empty log. `advance` never makes the file, or deleting it would wipe the slate."""
    try:
        with _locked():
            if not path().exists():
                _write(START)
    except OSError as error:
        logger.error("The audit log's head cannot be written: %s", error)


def advance(to_cover: int | None = None) -> None:
    """Moves the head over the entries that extend it. Call it outside a transaction, which could roll back.

    It raises nothing over the file: the change that led here is committed, and `audit-verify` reports a stuck head.
    """
    try:
        # The first call after a commit covers all of that transaction's entries.
        if to_cover and read().number >= to_cover:
            return
        with _locked():
            finding = _extend(read())
    except (NoHead, OSError) as error:
        logger.error("The audit log's head stays where it is: %s", error)
    else:
        if finding:
            logger.error("The audit log's head stays where it is: %s", finding.message)


def _extend(old: Head) -> Finding | None:
    if finding := compare(old):
        return finding
    new = old
    for link, finding in follow(Entry.objects.filter(number__gt=old.number).oldest_first(), old):
        if finding:
            break
        new = link
    if new != old:
        _write(new)
    return finding


@contextmanager
def _locked() -> Iterator[None]:
    """Or a slow process could put an older head over a newer one."""
    path().parent.mkdir(parents=True, exist_ok=True)
    with path().with_suffix(".lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _write(head: Head) -> None:
    draft = path().with_suffix(".new")
    with draft.open("w") as file:
        file.write(f"{head}\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path())
