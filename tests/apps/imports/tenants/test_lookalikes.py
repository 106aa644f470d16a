"""Rows that look like something that they are not."""

import io
import json
from contextlib import suppress

import pytest
from django.core.management import CommandError, call_command

from apps.approvals import services as approval_services
from apps.approvals.models import AccessRequest
from tests.support.factories import answers

HEADER = "Tenant,Owner,Data class,Models"


@pytest.fixture
def run(tmp_path, pool, operator):
    def import_lines(*lines):
        (path := tmp_path / "tenants.csv").write_text("\n".join(lines))
        printed = io.StringIO()
        with suppress(SystemExit, CommandError):
            call_command(
                "import_tenants", str(path), "--as", operator.email, json=True, stdout=printed, stderr=io.StringIO()
            )
        return json.loads(printed.getvalue())

    return import_lines


def test_an_outsider_is_requested_as_untrusted(run):
    outsiders = ["External customer", "Untrusted", "VENDOR", "Contractor", "Third-party supplier", "3rd party"]
    insiders = ["Internal team", "Internal customer", "in-house", ""]

    run(f"{HEADER},Type", *(f"T{n},a@example.com,Internal,smol,{kind}" for n, kind in enumerate(outsiders + insiders)))

    untrusted = [each.current.untrusted for each in AccessRequest.objects.order_by("pk")]
    assert untrusted == [True] * len(outsiders) + [False] * len(insiders)


def test_a_kind_that_is_not_understood_is_an_error(run):
    kinds = ["External (not internal)", "Not internal", "Non-internal", "Internal/External", "Externe", "Yes", "?", "-"]
    kinds += ["Internal contractor", "Chatbot", "Internal?", "外部"]

    result = run(f"{HEADER},Kind", *(f"T{n},a@example.com,Internal,smol,{kind}" for n, kind in enumerate(kinds)))

    assert [error["column"] for error in result["errors"]] == ["Kind"] * len(kinds)
    assert not AccessRequest.objects.exists()


@pytest.mark.parametrize(
    ("heading", "cell"), [("Untrusted", "Yes"), ("External?", "x"), ("Type,Kind", "Internal,Vendor")]
)
def test_no_other_way_to_mark_an_outsider_is_passed_over(run, heading, cell):
    assert run(f"{HEADER},{heading}", f"T,a@example.com,Internal,smol,{cell}")["errors"]
    assert not AccessRequest.objects.exists()


def test_an_unquoted_amount_is_not_read_as_a_budget_and_a_cost_centre(run):
    rows = ["A,a@example.com,Internal,smol,$1,200.00", "B,a@example.com,Internal,smol,500,100"]

    assert [error["row"] for error in run(f"{HEADER},Budget,Cost centre", *rows)["errors"]] == [2]


def test_addresses_are_taken_from_the_column_that_has_them(run):
    assert (
        run(f"{HEADER},Email", "A,Ada Lovelace,Internal,smol,ada@example.com")["rows"][0]["owner"] == "ada@example.com"
    )


def test_neither_a_withdrawn_request_nor_a_like_slug_keeps_a_row_out(run, owner):
    approval_services.submit(owner, given_up := approval_services.start_request(owner, **answers(name="Payroll")))
    approval_services.withdraw(owner, given_up)
    run(HEADER, "C++,a@example.com,Internal,smol")

    for _ in range(2):
        run(HEADER, "Payroll,b@example.com,Internal,smol", "C,b@example.com,Internal,smol")

    assert sorted(AccessRequest.objects.under_review().values_list("slug", flat=True)) == ["c", "c-2", "payroll-2"]
