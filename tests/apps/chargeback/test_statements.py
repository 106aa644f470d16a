"""What a tenant's own people get: on pages, through the API, as a PDF and by e-mail."""

from decimal import Decimal
from io import BytesIO

import pytest
from django.core.exceptions import PermissionDenied
from pypdf import PdfReader

from apps.accounts.services.links import send_pending
from apps.chargeback import services
from apps.chargeback.jobs import SendStatements
from apps.chargeback.selectors import reconcile
from apps.chargeback.services import change_settings, set_details
from apps.chargeback.tasks import send_statements
from apps.common.permissions import SYSTEM
from apps.jobs.models import Job
from apps.notifications.models import Email
from apps.tenants.models import Tenant
from apps.usage.selectors import month_spend
from tests.apps.chargeback.books import JUNE, MARCH, NOW, add_cost, book, recover, settle, use
from tests.support.factories import run_jobs

pytestmark = pytest.mark.usefixtures("pool")


def pdf_text(content):
    return "\n".join(page.extract_text() for page in PdfReader(BytesIO(content)).pages)


def test_an_owner_gets_no_figure_of_the_pool_or_of_a_neighbour(pool, owner, finance, client_for, api_for):
    add_cost(pool, "488", name="Secret rack")
    recover(pool)
    use("alpha", MARCH, 93)
    use("beta", MARCH, 279)
    settle(MARCH)
    url, page = "/tenants/alpha/statements/2024-03/", client_for(owner)

    seen = [
        page.get(url).text.split("<main")[1].replace(",", ""),
        api_for(owner).get(f"/api/v1{url}").text,
        pdf_text(page.get(f"{url}pdf/").content).replace(",", ""),
    ]

    # The cost, the capacity, the neighbour's use and bill, the pool's use, and the idle part of all and of alpha's.
    hidden = [
        "1488",
        "744",
        "279000000",
        "1116",
        "372000000",
        "186.00",
        "25%",
        "Beta",
        "beta",
        "Secret",
        "idle",
        "Idle",
    ]
    for text in seen:
        assert "372.00" in text
        assert [word for word in hidden if word in text] == []
    assert "Idle capacity is 186.00" in client_for(finance).get(url).text


@pytest.mark.parametrize("closed", [False, True])
def test_an_owners_estimate_does_not_move_with_a_neighbours_use(pool, owner, api_for, closed):
    recover(pool)
    day = MARCH if closed else JUNE
    use("alpha", day, 93)
    api, url = api_for(owner), f"/api/v1/tenants/alpha/statements/{day:%Y-%m}/"
    before = api.get(url).json()

    use("beta", day, 279)
    if closed:
        services.close(SYSTEM, day)

    assert api.get(url).json() == before
    assert (before["total"], before["lines"][0]["daily"]) == ("93.00", {str(day): "93000000"})


def test_the_statement_leads_from_the_figure_of_dashboard_and_budget_to_its_total(pool):
    change_settings(SYSTEM, starts_on=MARCH.replace(day=2))
    use("alpha", MARCH.replace(day=2), 100)
    assert [step.amount for step in reconcile(book(MARCH).statements[0])] == [100]
    recover(pool)
    use("alpha", MARCH, 7)
    (statement,) = settle(MARCH).statements

    use("alpha", MARCH.replace(day=3), 5)

    assert month_spend(MARCH)["alpha"] == 112
    assert [(step.label.split()[0], step.amount) for step in reconcile(statement)] == [
        *[("Use", 112), ("Use", -7), ("Late", -5)],
        ("True-up", Decimal("867.74")),
    ]


def test_the_billing_contact_and_the_owner_get_the_pdf_once_and_again_on_request(owner, mailbox, finance, api_for):
    alpha = Tenant.objects.get(slug="alpha")
    set_details(owner, alpha, contact="accounts@example.org", reference="PO 7")
    use("alpha", MARCH, 100)
    settle(MARCH)
    mailbox.start()

    run_jobs(SendStatements.name)
    send_statements(Job.objects.get(kind=SendStatements.name))
    Email.objects.update(due_at=NOW)
    send_pending()

    assert mailbox.recipients == [owner.email, "accounts@example.org"]
    message = mailbox.messages[1]
    (attachment,) = message.iter_attachments()
    assert (attachment.get_filename(), attachment.get_content_type()) == ("ST-1-000001.pdf", "application/pdf")
    assert "PO 7" in pdf_text(attachment.get_content())
    assert message.get_body().get_content().strip().endswith("Its total is 100.00 USD.")

    assert api_for(finance).post("/api/v1/tenants/alpha/statements/2024-03/send/").status_code == 202
    run_jobs(SendStatements.name)
    assert Email.objects.filter(state="waiting").count() == 2


def test_an_owner_cannot_choose_the_ledger_account(owner):
    with pytest.raises(PermissionDenied):
        set_details(owner, Tenant.objects.get(slug="alpha"), account="9999")


def test_the_pdf_has_names_in_any_alphabet_and_reads_no_markup(owner, client_for):
    Tenant.objects.filter(slug="alpha").update(name="Łódź Поиск <b>& 検索", cost_centre="검색")
    use("alpha", MARCH, 100)

    text = pdf_text(client_for(owner).get("/tenants/alpha/statements/2024-03/pdf/").content)

    assert [word for word in ("Łódź", "Поиск", "<b>&", "検索", "검색", "alpha", "Not issued") if word not in text] == []
