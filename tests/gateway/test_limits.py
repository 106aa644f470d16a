from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tenancy_gateway import routes, spend
from tenancy_gateway.limits import costs
from tenancy_gateway.rules import body as rules
from tenancy_gateway.snapshot import PoolConfig, Rate

CONTEXT, SIZE, TEMPLATE = 10_000, 100, 2048
IMAGE = [{"role": "user", "content": [{"image_url": "data:image/png;base64,AAAA"}]}]


@pytest.mark.parametrize(
    ("path", "body", "read", "written"),
    [
        (routes.CHAT, {"max_tokens": 5}, SIZE + TEMPLATE, 5),
        (routes.CHAT, {}, SIZE + TEMPLATE, CONTEXT),
        (routes.CHAT, {"max_tokens": 10**18}, SIZE + TEMPLATE, CONTEXT),
        (routes.CHAT, {"max_tokens": 5, "max_completion_tokens": "9000"}, SIZE + TEMPLATE, CONTEXT),
        (routes.CHAT, {"max_tokens": 5, "max_completion_tokens": 70, "n": 3}, SIZE + TEMPLATE, 210),
        (routes.CHAT, {"max_output_tokens": 5}, SIZE + TEMPLATE, CONTEXT),
        (routes.CHAT, {"max_tokens": 5, "messages": IMAGE}, CONTEXT, 5),
        (routes.CHAT, {"max_tokens": 5, "chat_template": "{{ 'a' * 9000 }}"}, CONTEXT, 5),
        (routes.COMPLETIONS, {"max_tokens": 5, "prompt": ["a", "b"], "n": 4}, SIZE + 2 * TEMPLATE, 40),
        (routes.RESPONSES, {"max_output_tokens": 5}, SIZE + TEMPLATE, 5),
        (routes.MESSAGES, {"max_tokens": 5}, SIZE + TEMPLATE, 5),
        (routes.EMBEDDINGS, {"input": ["a"] * 20}, SIZE + 20 * TEMPLATE, 0),
        (routes.RERANK, {"query": "q" * CONTEXT, "documents": ["a"] * 3}, 3 * CONTEXT, 0),
    ],
)
def test_a_call_reserves_the_most_that_it_can_cost(path, body, read, written):
    rates = {"m": Rate(input=Decimal(1), cached_input=Decimal(0), output=Decimal(10**6))}
    pool = PoolConfig((), False, "", extra_fields=("chat_template",), rates=rates, context={"m": CONTEXT})

    units = costs.possible_cost(path, rules.clean(path, body | {"model": "m"}, pool), SIZE, 0, pool)

    assert units == spend.to_units(written + Decimal(read) / 10**6)


def test_a_month_turns_at_midnight_in_the_billing_time_zone():
    moment = datetime(2026, 12, 31, 23, 30, tzinfo=UTC)

    assert (costs.month_of(moment, "UTC"), costs.month_of(moment, "Europe/Berlin")) == (
        "2026-12",
        "2027-01",
    )
    assert costs.seconds_left_in_month(moment, "UTC") == 1800
    assert costs.seconds_left_in_month(moment, "America/New_York") == 1800 + 5 * 3600
