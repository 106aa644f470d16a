from collections.abc import Iterator
from typing import Any

from apps.operations.evidence.exhibits import Document, Section, Table
from apps.operations.models import Completion, Duty, Recertification, Review, Sighting
from apps.operations.periods import Period
from apps.operations.releases.comparison import compare


def section(period: Period) -> Section:
    completions = Completion.objects.filter(period.holds("done_at")).order_by("pk")
    done = {
        "duty": "Task",
        "was_due_on": "Due",
        "done_at": "Done",
        "done_by__email": "By",
        "note": "Note",
        "left_open": "Left open",
    }
    recertifications = Recertification.objects.filter(period.holds("created_at")).order_by("pk")
    recertified = {"tenant__slug": "Tenant", "created_at": "When", "reviewer__email": "Reviewer", "note": "Note"}
    confirmed = (
        {"tenant": slug, "time": time.isoformat(), "access": access}
        for slug, time, access in recertifications.values_list("tenant__slug", "created_at", "access")
    )
    sightings = Sighting.objects.filter(first_seen_at__lt=period.end).reverse()
    seen = {
        "release": "Release",
        "release__version": "vLLM",
        "pool__slug": "Pool",
        "staging": "On staging",
        "url": "Endpoint",
        "first_seen_at": "First seen",
        "gone_at": "Gone",
        "release__state": "Review, when built",
    }
    reviewed = ["Release", "vLLM", "When", "Reviewer", "Decision", "Compared with", "New routes", "Gone", "Note"]
    register = (duty.as_row() for duty in Duty.objects.register())
    return Section(
        "Recurring tasks and release reviews",
        ["A task is done on the word of the person named. The portal adds what needed attention at that moment."],
        [
            Table("duties/register.csv", "The register, when built", Duty.COLUMNS, register),
            Table.of("duties/done.csv", "Tasks done in the period", completions, done),
            Table.of("duties/recertified.csv", "Access recertified in the period", recertifications, recertified),
            Table.of("duties/releases.csv", "Engine releases seen by the period's end", sightings, seen),
            Table("duties/release-reviews.csv", "Release reviews in the period", reviewed, _reviews(period)),
        ],
        [Document.json_lines("duties/recertified.jsonl", "The access that each reviewer confirmed", confirmed)],
    )


def _reviews(period: Period) -> Iterator[tuple[Any, ...]]:
    reviews = Review.objects.filter(period.holds("created_at")).select_related("release", "baseline", "reviewer")
    for review in reviews.order_by("pk"):
        release, baseline = review.release, review.baseline
        routes = compare(release.routes, baseline.routes if baseline else ())
        yield (
            *(release.pk, release.version, review.created_at, review.reviewer, review.get_decision_display()),
            baseline,
            [f"{route.name} ({'on the allowlist' if route.allowed else 'closed'})" for route in routes.added],
            [route.name for route in routes.removed],
            review.note,
        )
