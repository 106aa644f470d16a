import re
import subprocess
from datetime import UTC, datetime

import pytest
from django.utils import timezone

from apps.audit.models import Entry
from apps.chargeback.exports.files import focus_file
from apps.chargeback.months import billing_months
from apps.demo.billing import add_billing
from tests.apps.chargeback.books import book
from tests.apps.chargeback.demo import seed_organisation
from tests.support.shared import shared

pytestmark = pytest.mark.usefixtures("db", "redis_client")


@pytest.mark.parametrize("now", [datetime(2024, 3, 1, 0, 5, tzinfo=UTC), datetime(2024, 8, 31, 23, tzinfo=UTC)])
def test_the_demo_has_last_month_issued_and_this_one_running_however_often_it_starts(monkeypatch, now):
    monkeypatch.setattr(timezone, "now", lambda: now)
    seed_organisation(thinned=20)

    add_billing()
    entries = Entry.objects.count()
    add_billing()

    assert Entry.objects.count() == entries
    *_, last, this = billing_months()
    assert (last.status, last.mode, this.status) == ("issued", "chargeback", "running")
    issued = book(last.first_day)
    assert {line.method for line in issued.lines} == {"rate_card", "cost_recovery", "dedicated"}
    assert issued.pool_cost / 2 < issued.charged < issued.pool_cost
    assert [line.kind for line in book(this.first_day).lines if line.is_adjustment] == ["manual"]


@pytest.mark.shared_data
def test_the_focus_validator_finds_no_fault_in_the_demos_export(june, tmp_path):
    seed_organisation()
    add_billing()

    for month in billing_months()[-2:]:
        file = tmp_path / f"{month.name}.csv"
        file.write_bytes(focus_file(book(month.first_day)).content)
        report = subprocess.run([shared("tools/focus-validator"), file], capture_output=True, text=True, check=True)

        passed, failed = re.search(r"Total:.*Pass: (\d+).*Fail: (\d+)", report.stdout).groups()
        assert (int(passed) > 100, failed) == (True, "0"), report.stdout[-4000:]
