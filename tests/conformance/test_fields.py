"""A field reaches the engine as it was sent, or the call is refused by its name."""

import pytest

from tenancy_gateway import routes
from tenancy_gateway.rules import fields
from tests.gateway.rig import BODIES, RERANK

SCHEMA = {"type": "object", "additionalProperties": False}
FUNCTION = {"name": "find", "strict": True, "parameters": SCHEMA}
# Any other field is sent as true.
VALUES = {
    **dict.fromkeys(("frequency_penalty", "length_penalty", "min_p", "presence_penalty", "top_p"), 0.5),
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens", "max_tokens", "n", "top_logprobs", "top_n"), 2),
    **dict.fromkeys(("dimensions", "max_tokens_per_doc", "max_tokens_per_query", "truncate_prompt_tokens"), 8),
    **dict.fromkeys(("instruction", "instructions", "suffix"), "Be brief."),
    "chat_template_kwargs": {"enable_thinking": False},
    "encoding_format": "float",
    "include": ["message.output_text.logprobs"],
    "logit_bias": {"5": 1},
    "padding": "max_length",
    "reasoning": {"effort": "low"},
    "reasoning_effort": "low",
    "response_format": {"type": "json_object"},
    "return_documents": False,
    "stop": ["."],
    "temperature": 0,
    "text": {"format": {"type": "json_object"}},
    "tool_choice": "required",
    "tools": [{"type": "function", "function": FUNCTION}],
    "truncation": "auto",
    "truncation_side": "left",
}


@pytest.fixture
def tenant(rig, upstream):
    pool = rig.add_pool(upstream.url, shared=False, unlisted_fields={routes.CHAT: ("novel",)})
    tenant = rig.add_tenant(pool)
    rig.apply()
    return tenant


@pytest.mark.parametrize("path", [routes.CHAT, routes.COMPLETIONS, routes.RESPONSES, routes.EMBEDDINGS, routes.RERANK])
def test_every_listed_field_reaches_the_engine(gateway, tenant, upstream, path):
    base = BODIES.get(path, RERANK)
    names = fields.PASSED[path] - base.keys() - {"messages", "metadata", "stream", "stream_options", "user"}
    sent = {name: VALUES.get(name, True) for name in names}
    if path == routes.RESPONSES:
        sent["tools"] = [{"type": "function"} | FUNCTION]

    response = gateway.post(path, tenant.key, base | sent)

    assert response.ok, response.text
    assert {name: upstream.last.body.get(name) for name in names} == sent


def test_a_message_keeps_its_tools_schema_and_its_thinking(gateway, tenant, upstream):
    sent = {
        "tools": [{"name": "find", "strict": True, "input_schema": SCHEMA}],
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "output_config": {"effort": "high"},
        "top_k": 3,
    }
    as_chat = {"tools": VALUES["tools"], "thinking_token_budget": 2000, "reasoning_effort": "high", "top_k": 3}

    assert gateway.post(routes.MESSAGES, tenant.key, BODIES[routes.MESSAGES] | sent).ok

    expected = as_chat if upstream.last.path == routes.CHAT else sent
    assert {name: upstream.last.body.get(name) for name in expected} == expected


@pytest.mark.parametrize(("path", "name"), [(routes.CHAT, "novel"), (routes.RESPONSES, "watermarking")])
def test_a_field_that_the_engine_reads_and_may_not_get_is_refused_even_when_false(
    gateway, tenant, upstream, path, name
):
    response = gateway.post(path, tenant.key, BODIES[path] | {name: False})

    assert (response.status_code, response.json()["error"]["param"], upstream.received) == (400, name, [])
    assert gateway.post(path, tenant.key, BODIES[path] | {name: None}).ok
