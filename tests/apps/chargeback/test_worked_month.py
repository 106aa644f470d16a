"""The month that docs/chargeback.md works out by hand."""

from decimal import Decimal
from pathlib import Path

from apps.catalog.boundaries import Boundary
from apps.chargeback.analysis import pool_results
from apps.chargeback.services import change_settings, set_method
from apps.common.permissions import SYSTEM
from apps.tenants.services.tenants import set_cost_centre
from tests.apps.chargeback.books import APRIL, add_cost, recover, settle, use
from tests.support.factories import make_pool, make_rate, make_tenant

MANUAL = Path(__file__).parents[3] / "docs" / "chargeback.md"


def tables():
    section = MANUAL.read_text().split("## A month by hand")[1].split("\n## ")[0]
    blocks = [block.strip().splitlines()[2:] for block in section.split("\n\n") if block.startswith("|")]
    return [[[cell.strip() for cell in row.strip("|").split("|")] for row in block] for block in blocks]


def test_the_product_gives_the_figures_in_the_manual(db, june, redis_client):
    uses, lines, totals = tables()
    change_settings(SYSTEM, starts_on=APRIL)
    chat, batch, vault = make_pool("chat"), make_pool("batch"), make_pool("vault", boundary=Boundary.OWN_GPU)
    add_cost(chat, "1.50", basis="hourly", accelerators=2)
    add_cost(chat, "300", name="Support")
    add_cost(chat, "1000", name="Set-up", basis="one_time", months=3, starts_on=APRIL)
    add_cost(batch, "1000")
    add_cost(vault, "900")
    make_rate(chat)
    make_rate(chat, ("1.2", "0.12", "4.8"), starts_on=APRIL.replace(day=16))
    make_rate(batch)
    recover(batch)
    codes = {"search": "CC-1", "ads": "CC-3", "legal": "CC-4"}
    search, _, legal = (make_tenant(slug, pool=chat, cost_centre=code) for slug, code in codes.items())
    set_method(SYSTEM, vault, starts_on=APRIL.replace(day=11), method="dedicated", tenant=legal)
    set_cost_centre(SYSTEM, search, "CC-2", starts_on=APRIL.replace(day=16))
    for tenant, pool, day, *millions in uses:
        use(tenant, APRIL.replace(day=int(day)), *(int(each.replace(",", "")) for each in millions), pool=pool)

    book = settle(APRIL)

    assert [
        [line.statement.tenant.slug, line.cost_centre, line.pool, str(line), f"{line.amount:,}"] for line in book.lines
    ] == [[*row[:4], row[5]] for row in lines]
    assert [f"{each:,}" for each in (book.charged, book.unallocated, book.pool_cost)] == [row[2] for row in totals]
    assert pool_results(book)[0].idle_spread == Decimal("583.33")
