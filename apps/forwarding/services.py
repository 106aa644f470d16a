"""Posts the audit and request logs to a collector, as JSON Lines. Each line is sent at least once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

import requests
from django.conf import settings

from apps.audit import exports
from apps.audit.models import Entry
from apps.common.errors import Unavailable
from apps.forwarding.models import Log, Parcel, Progress

ENTRIES_PER_POST = 500
# About 200 kB, well under the megabyte that many receivers allow.
LINES_PER_PARCEL = 500
# A backlog is worked off in turns, so that it never keeps a worker for long.
POSTS_PER_TURN = 100
TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class Standing:
    log: Log
    # When its oldest unsent line was written.
    waiting_since: datetime | None
    # Why the latest try failed, if it did.
    error: str

    @property
    def problem(self) -> str:
        """A sentence, or nothing."""
        return self.error and f"Forwarding of the {self.log.label.lower()} log is held up. {self.error}"


def keep_for_forwarding(lines: list[bytes]) -> None:
    """Call it before the gateway is told that it may delete them."""
    if settings.FORWARD_REQUESTS_URL:
        starts = range(0, len(lines), LINES_PER_PARCEL)
        Parcel.objects.bulk_create(Parcel(lines=_joined(lines[start : start + LINES_PER_PARCEL])) for start in starts)


def forward_audit() -> None:
    _take_turn(Log.AUDIT, settings.FORWARD_AUDIT_URL, _post_entries)


def forward_requests() -> None:
    _take_turn(Log.REQUESTS, settings.FORWARD_REQUESTS_URL, _post_parcel)


def oldest_waiting() -> dict[Log, datetime | None]:
    """For each log that is forwarded, when its oldest unsent line was written."""
    waiting: dict[Log, datetime | None] = {}
    if settings.FORWARD_AUDIT_URL:
        sent = Progress.objects.filter(log=Log.AUDIT).values_list("sent_up_to", flat=True).first() or 0
        waiting[Log.AUDIT] = Entry.objects.filter(number__gt=sent).values_list("time", flat=True).last()
    if settings.FORWARD_REQUESTS_URL:
        waiting[Log.REQUESTS] = Parcel.objects.order_by("pk").values_list("created_at", flat=True).first()
    return waiting


def standings() -> list[Standing]:
    """One for each log that is forwarded."""
    waiting = oldest_waiting()
    errors = dict(Progress.objects.filter(log__in=list(waiting)).values_list("log", "error"))
    return [Standing(log, since, errors.get(log, "")) for log, since in waiting.items()]


def _take_turn(log: Log, url: str, post_next: Callable[[Progress, str], bool]) -> None:
    if not url:
        # Or `status` would go on reporting a collector that is no longer used.
        Progress.objects.filter(log=log).exclude(error="").update(error="")
        return
    progress = Progress.objects.get_or_create(log=log)[0]
    before = progress.sent_up_to, progress.error
    try:
        for _ in range(POSTS_PER_TURN):
            if not post_next(progress, url):
                break
        progress.error = ""
    except Unavailable as error:
        progress.error = str(error)
        raise
    finally:
        if (progress.sent_up_to, progress.error) != before:
            progress.save()


def _post_entries(progress: Progress, url: str) -> bool:
    # Entries are committed in the order of their numbers, so none can turn up behind those that were sent.
    unsent = Entry.objects.filter(number__gt=progress.sent_up_to).order_by("number")
    if numbers := list(unsent.values_list("number", flat=True)[:ENTRIES_PER_POST]):
        _post(url, b"".join(exports.json_lines(unsent.filter(number__lte=numbers[-1]))))
        progress.sent_up_to = numbers[-1]
    return bool(numbers)


def _post_parcel(progress: Progress, url: str) -> bool:
    if parcel := Parcel.objects.order_by("pk").first():
        _post(url, bytes(parcel.lines))
        parcel.delete()
    return parcel is not None


def _post(url: str, body: bytes) -> None:
    headers = {"Content-Type": "application/x-ndjson", "Authorization": settings.FORWARD_AUTHORIZATION or None}
    try:
        reply = requests.post(url, body, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False)
    except requests.RequestException as error:
        # Not its message, which quotes the URL, and that may hold a token.
        raise Unavailable(f"The log collector cannot be reached ({type(error).__name__}).") from None
    if not 200 <= reply.status_code < 300:
        raise Unavailable(f"The log collector answered {reply.status_code}.")


def _joined(lines: Iterable[bytes]) -> bytes:
    return b"".join(line.rstrip() + b"\n" for line in lines if line.strip())
