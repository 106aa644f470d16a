from datetime import date
from decimal import Decimal

import pytest

from apps.audit.models import Entry
from apps.catalog.models import Rate
from apps.catalog.prices import PriceList
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from tests.support.factories import make_pool, make_rate, model

pytestmark = pytest.mark.django_db

URL = "/api/v1/pools/shared/rates/"
RATE = {"starts_on": "2030-01-01", "input": "1.5", "cached_input": "0.15", "output": "6"}


@pytest.mark.parametrize(
    ("name", "day", "price"),
    [
        ("smol", date(2029, 12, 31), None),
        ("smol", date(2030, 1, 1), 1),
        ("smol", date(2030, 3, 1), 3),
        ("large", date(2030, 1, 31), 1),
        ("large", date(2030, 3, 1), 2),
    ],
)
def test_the_latest_rate_holds_and_a_models_own_beats_its_pools(name, day, price):
    pool = make_pool(models=("smol", "large"))
    make_rate(pool, "111", starts_on=date(2030, 1, 1))
    make_rate(pool, "222", starts_on=date(2030, 2, 1), model=model("large"))
    make_rate(pool, "333", starts_on=date(2030, 3, 1))

    rate = PriceList.load().rate("shared", name, day)

    assert (rate and rate.input) == price


def test_cached_tokens_are_part_of_the_input_and_nothing_is_rounded():
    assert make_rate(make_pool()).cost(input_tokens=10, cached_tokens=3, output_tokens=2) == Decimal("0.0000153")


def test_a_second_rate_for_a_day_corrects_the_first(api_for, client_for, finance):
    make_pool()
    api = api_for(finance)

    client_for(finance).post("/pools/shared/rates/new/", RATE)
    assert api.post(URL, RATE | {"input": "2"}).status_code == 201

    assert [(each["model"], each["input"]) for each in api.get(URL).json()["results"]] == [(None, "2.000000")]
    assert Entry.objects.filter(action="rate.set").count() == 2
    assert Job.objects.filter(kind=JobKind.REPRICE).exists()


@pytest.mark.parametrize(
    "wrong", [{"input": "-1"}, {"output": "NaN"}, {"output": "0.0000001"}, {"starts_on": "soon"}, {"model": "large"}]
)
def test_a_bad_rate_is_refused_by_field(api_for, finance, wrong):
    make_pool()
    make_pool("other", models=("large",))

    assert api_for(finance).post(URL, RATE | wrong).json().keys() == wrong.keys()
    assert not Rate.objects.exists()


def test_only_finance_sets_rates(api_for, operator):
    make_pool()

    assert api_for(operator).post(URL, {}).status_code == 403


def test_a_link_can_fill_in_the_prices(client_for, finance):
    make_pool()

    form = client_for(finance).get("/pools/shared/rates/new/?input=1.5&output=6").context["form"]

    assert [form[name].value() for name in ("input", "cached_input", "output")] == ["1.5", None, "6"]
