import json
from concurrent.futures import ThreadPoolExecutor
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import IntegrityError, connection, transaction

from apps.audit import head, models
from apps.audit.actions import Action
from apps.audit.chain import START, Head
from apps.audit.models import Entry
from apps.audit.services import record
from apps.audit.verification import verify
from apps.common.permissions import SYSTEM
from apps.jobs.registry import SCHEDULES


def append(count=1):
    return [record(SYSTEM, Action.JOB_RETRIED, Entry(number=0), text="é", list=[1, None]) for _ in range(count)][-1]


def tamper(sql):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE audit_entry DISABLE TRIGGER audit_entry_no_change")
        cursor.execute(sql)
        cursor.execute("ALTER TABLE audit_entry ENABLE TRIGGER audit_entry_no_change")


def rehash():
    previous = START.hash
    for entry in Entry.objects.oldest_first():
        previous = entry.hash_after(previous)
        tamper(f"UPDATE audit_entry SET hash = '{previous}' WHERE number = {entry.number}")


def faults(*given):
    return [(finding.fault, finding.number) for finding in verify(given).findings]


@pytest.fixture
def log(db, monkeypatch):
    """Six entries, read in more than one batch. Returns their head."""
    monkeypatch.setattr(models, "BATCH_SIZE", 3)
    last = append(6)
    head.advance()
    return Head(6, last.hash)


def test_an_untouched_log_verifies(log):
    call_command("audit_verify", "--json", "--head", str(log), stdout=(out := StringIO()))
    assert json.loads(out.getvalue()) == {
        "intact": True,
        "entries": 6,
        "head": str(log),
        "kept_head": str(log),
        "head_restarted_at": [],
        "findings": [],
    }


def test_a_fault_exits_with_1_and_is_named(log):
    tamper("DELETE FROM audit_entry WHERE number IN (2, 3)")
    with pytest.raises(CommandError) as raised:
        call_command("audit_verify", stdout=(out := StringIO()))
    assert (raised.value.returncode, out.getvalue()) == (1, "Entries 2 to 3 are missing.\n")


@pytest.mark.parametrize("sql", ["UPDATE audit_entry SET actor = ''", "DELETE FROM audit_entry"])
def test_the_database_refuses_changes(log, sql):
    with pytest.raises(IntegrityError, match="append-only"), transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(sql)


@pytest.mark.parametrize(
    "change",
    [
        "time = time + interval '1 microsecond'",
        "actor = 'x'",
        "actor_id = 9",
        "action = 'x'",
        "target = 'x'",
        "target_type = 'x'",
        "target_id = 'x'",
        "tenant = 'x'",
        "details = '{}'",
    ],
)
def test_an_edit_to_any_column_is_found(log, change):
    tamper(f"UPDATE audit_entry SET {change} WHERE number = 3")
    assert faults() == [("altered", 3)]


def test_the_first_entry_is_missed(log):
    tamper("DELETE FROM audit_entry WHERE number = 1")
    assert faults() == [("removed", 1)]


def test_swapped_entries_are_found(log):
    tamper("UPDATE audit_entry SET number = -number WHERE number IN (2, 3)")
    tamper("UPDATE audit_entry SET number = 5 + number WHERE number < 0")
    assert faults() == [("altered", 2), ("altered", 3), ("altered", 4)]


@pytest.mark.parametrize("kept", [0, 4])
def test_a_cut_tail_stays_found_however_much_is_appended(log, kept):
    tamper(f"DELETE FROM audit_entry WHERE number > {kept}")
    assert faults() == [("cut_off", 6)]
    for _ in range(8):
        append()
        head.advance()
    assert head.read() == log
    assert faults() == [("rewritten", 6)]


def test_a_chain_hashed_afresh_is_found(log):
    tamper("UPDATE audit_entry SET actor = 'x' WHERE number = 2")
    rehash()
    assert faults() == [("rewritten", 6)]


def test_an_auditors_head_finds_what_a_forged_file_hides(log):
    tamper("UPDATE audit_entry SET actor = 'x' WHERE number = 2")
    rehash()
    head.path().write_text(str(verify().last))
    assert (faults(), faults(log)) == ([], [("rewritten", 6)])


def test_a_malformed_head_is_a_wrong_call(log):
    with pytest.raises(CommandError, match="a colon and its hash"):
        call_command("audit_verify", "--head", "6:abc")


def test_the_head_stops_before_an_unsound_entry(log):
    append(3)
    tamper("UPDATE audit_entry SET actor = 'x' WHERE number = 8")
    head.advance()
    assert head.read().number == 7


@pytest.mark.parametrize("content", [None, b"", b"\xff junk"])
def test_a_lost_head_is_reported_and_not_quietly_replaced(log, content):
    head.path().unlink() if content is None else head.path().write_bytes(content)
    append()
    head.advance()
    assert faults() == [("no_head", None)]


def test_a_new_head_file_takes_a_reason_and_stays_on_record(log, django_capture_on_commit_callbacks):
    with pytest.raises(CommandError, match="move it elsewhere"):
        call_command("restart_audit_head", "--reason", "Restored")
    head.path().unlink()
    with django_capture_on_commit_callbacks(execute=True):
        call_command("restart_audit_head", "--reason", "Restored", stdout=StringIO())
    report = verify()
    assert (report.intact, report.restarts, report.kept.number) == (True, [7], 7)


def test_no_new_head_file_is_begun_over_a_broken_chain(log):
    head.path().unlink()
    tamper("DELETE FROM audit_entry WHERE number = 2")
    with pytest.raises(CommandError, match="Entry 2 is missing"):
        call_command("restart_audit_head", "--reason", "Lost")


def test_the_timer_catches_up(log):
    append(2)
    SCHEDULES["advance the audit head"].run()
    assert head.read().number == 8


def test_an_unwritable_folder_stops_no_change(transactional_db, settings, state_dir):
    (state_dir / "file").touch()
    settings.STATE_DIR = state_dir / "file"
    assert append().number == 1
    assert faults() == [("no_head", None)]


def test_the_head_follows_concurrent_commits_and_no_rollback(transactional_db):
    def work(_):
        try:
            append(5)
            with transaction.atomic():
                append()
                transaction.set_rollback(True)
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    report = verify()
    assert (report.intact, report.entries, report.kept) == (True, 20, report.last)
