"""A call that several sources have counts once, and a call that only one has is not lost."""

from datetime import timedelta

import pytest
from django.utils import timezone

from apps.imports.logs import formats, overlap
from apps.imports.models import Twin
from apps.usage.models import Retention, WaitingRecord
from apps.usage.services import ingest
from tenancy_gateway.record import Outcome
from tests.apps.imports.logs.logs import MAP, at, callback, counts, foreign, lines, run, spend, totals
from tests.apps.usage.records import UNKNOWN, record
from tests.support.factories import make_litellm

pytestmark = pytest.mark.usefixtures("tenant")


def live(second, **changes):
    usual = {"gateway": "edge", "time": at(second), "input_tokens": 100, "cached_tokens": 80, "output_tokens": 10}
    return record(**usual | changes)


def test_a_map_that_reads_other_columns_does_not_count_the_file_again():
    content = lines([foreign(0, code=200, id="a"), foreign(60, code=200, id="b")])
    run(content, MAP)

    assert run(content, MAP | {"id": "id"}).covered == 2
    assert counts(run(content, MAP | {"default_model": "other"})) == (0, 2, 0)


def test_two_different_logs_of_one_period_both_count():
    run(lines(map(foreign, [0, 30, 60])), MAP)
    log = run(lines([foreign(30, sent=7), foreign(45, sent=100)]), MAP | {"input_tokens": "sent"})

    assert (counts(log), log.unmatched, totals()) == ((2, 0, 0), 2, (5, 407, 50))


@pytest.mark.parametrize(("first", "second"), [(callback, spend), (spend, callback)])
def test_litellms_two_formats_fill_each_others_gaps_without_overlap(first, second):
    run(lines(map(first, [10, 20, 7200])))
    log = run(lines(map(second, [9, 10, 15, 20, 21, 4000])))

    assert (counts(log), log.covered) == ((4, 2, 0), 2)
    assert totals() == (7, 700, 70)


def test_a_call_that_waits_is_not_taken_again_from_another_source():
    run(lines([callback(0, "t-7")]))

    assert counts(run(lines([spend(0, "t-7"), spend(1, "t-7")]))) == (1, 1, 0)


def test_another_gateways_log_may_cover_the_same_period():
    run(lines([callback()]), gateway="east")

    assert counts(run(lines([spend()]), gateway="west")) == (1, 0, 0)


def test_litellms_log_adds_just_the_calls_that_the_live_feed_lacks():
    make_litellm("edge")
    ingest([live(100.3), live(200.3), live(3599.9), live(0, gateway="builtin")])
    content = lines(map(callback, [0, 100, 150, 200, 300, 3600]))
    log = run(content)

    assert (log.gateway, counts(log), log.covered) == ("edge", (3, 3, 0), 3)
    assert counts(run(content)) == (0, 6, 0)
    assert totals() == (7, 700, 70)


@pytest.mark.parametrize(
    ("difference", "same"),
    [
        (UNKNOWN, True),
        ({"estimated": True, "output_tokens": 9}, True),
        ({"probe": True, "tenant": "_canary"}, True),
        ({"output_tokens": 11}, False),
        ({"tenant": "beta"}, False),
        ({"outcome": Outcome.THROTTLED, "status": 429}, False),
        ({"time": at(2.1)}, False),
    ],
)
def test_what_tells_two_calls_apart(difference, same):
    ingest([live(0.3, **difference)])

    assert run(lines([callback()]), gateway="edge").covered == same


def test_a_record_stands_for_one_call_only_across_batches_and_files(monkeypatch):
    monkeypatch.setattr(formats, "BATCH_SIZE", 1)
    ingest([live(0), live(0.1)])

    assert counts(run(lines(map(callback, [0, 0.1, 0.2])), gateway="edge")) == (1, 2, 0)
    assert counts(run(lines([callback(0.3)]), gateway="edge")) == (1, 0, 0)


def test_a_call_with_no_count_does_not_take_anothers_twin():
    ingest([live(0, **UNKNOWN), live(1)])
    rows = [callback(0.5), callback(0.6, prompt_tokens=500)]

    assert counts(run(lines(rows), gateway="edge")) == (0, 2, 0)


def test_calls_that_a_live_feed_may_yet_bring_are_kept_aside_and_not_called_duplicates():
    now = timezone.now()
    ingest([live(0, time=now - timedelta(minutes=minutes)) for minutes in (1, 9)])
    rows = [foreign(ts=(now - timedelta(minutes=minutes)).isoformat()) for minutes in (5, 1, 0)]
    log = run(lines(rows), MAP, gateway="edge")

    assert counts(log) == (1, 1, 1)
    assert "may yet bring" in log.bad_lines.get(number=3).reason


def test_our_own_log_overlaps_the_live_feed_record_by_record():
    written = [record(time=at(second), tenant=slug) for second, slug in enumerate(["alpha", "alpha", "stranger"])]
    ingest([written[0], written[2]])

    assert counts(run(lines(written))) == (1, 2, 0)
    assert not WaitingRecord.objects.exists()


def test_our_own_log_adds_what_an_imported_one_lacked():
    run(lines(map(callback, [0, 60])), gateway="edge")

    assert counts(run(lines(map(live, [0.3, 30, 60.3])))) == (1, 2, 0)


def test_twins_are_forgotten_only_after_the_retention():
    for row in callback, spend:
        run(lines(map(row, [0, -10 * 86_400])))
    overlap.forget_old()
    assert Twin.objects.count() == 2

    Retention.objects.create(days=7)
    overlap.forget_old()
    assert Twin.objects.get().time == at(0)
