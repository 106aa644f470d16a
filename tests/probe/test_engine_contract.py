"""What the simulated engine and real vLLM must both do."""

import secrets

import pytest
from packaging.version import Version

from tenancy_probe.preflight import findings, inspect_engine
from tenancy_probe.prompts import fresh_prompt
from tests.probe.calls import (
    CHAT,
    COMPLETIONS,
    GENERATIVE_ROUTES,
    MESSAGES,
    PROMPT_FIELD,
    RESPONSES,
    ask,
    cached,
    counts,
    events,
    get,
    http,
    metric,
    post,
)

every_route = pytest.mark.parametrize("route", GENERATIVE_ROUTES)
STORY = "Tell me a long story about a"


def new_salt():
    return secrets.token_hex(32)


def token_ids(count):
    return [1000 + secrets.randbelow(20_000) for _ in range(count)]


@pytest.mark.parametrize(("blocks", "extra", "reused"), [(1, 0, 0), (1, 1, 1), (2, 0, 1), (2, 1, 2)])
def test_a_repeat_reuses_whole_blocks_short_of_the_last_token(engine, block_size, blocks, extra, reused):
    prompt = token_ids(blocks * block_size + extra)

    assert counts(ask(engine, COMPLETIONS, prompt)) == (len(prompt), 0)
    assert counts(ask(engine, COMPLETIONS, prompt)) == (len(prompt), reused * block_size)


def test_a_block_is_reused_only_after_the_same_prefix(engine, block_size):
    first, second, other = (token_ids(block_size) for _ in range(3))
    ask(engine, COMPLETIONS, [*first, *second, 1000])

    assert cached(ask(engine, COMPLETIONS, [*first, *other, 1000])) == block_size
    assert cached(ask(engine, COMPLETIONS, [*other, *second, 1000])) == 0


@every_route
def test_only_the_same_salt_finds_a_prompt(engine, block_size, route):
    prompt, salt = fresh_prompt(block_size + 8), new_salt()

    total, cold = counts(ask(engine, route, prompt, cache_salt=salt))

    assert cold == 0
    assert cached(ask(engine, route, prompt, cache_salt=new_salt())) == 0
    assert cached(ask(engine, route, prompt, cache_salt=salt)) == (total - 1) // block_size * block_size


def test_null_and_missing_salts_share_a_cache_that_salted_prompts_stay_out_of(engine, block_size):
    prompt = token_ids(block_size + 1)
    ask(engine, COMPLETIONS, prompt, cache_salt=new_salt())

    assert cached(ask(engine, COMPLETIONS, prompt)) == 0
    assert cached(ask(engine, COMPLETIONS, prompt, cache_salt=None)) == block_size


def test_the_last_of_a_repeated_salt_key_wins(engine, block_size):
    prompt, salt = token_ids(block_size + 1), new_salt()
    ask(engine, COMPLETIONS, prompt, cache_salt=salt)
    body = f'{{"prompt": {prompt}, "max_tokens": 1, "cache_salt": "first", "cache_salt": "{salt}"}}'

    response = http.post(engine.url + COMPLETIONS, data=body, headers={"Content-Type": "application/json"})

    assert cached(response) == block_size


@every_route
@pytest.mark.parametrize("salt", ["", 7, "x" * 129, "a/b", "a@b", "a\\b", "a\0b"], ids=lambda s: repr(s)[:8])
def test_a_malformed_salt_is_refused(engine, route, salt):
    response = ask(engine, route, "Hello", cache_salt=salt)

    assert response.status_code == 400
    assert "cache_salt" in response.json()["error"]["message"]


def test_the_longest_salt_and_unknown_fields_are_accepted(engine):
    assert ask(engine, CHAT, "Hello", cache_salt="x" * 128, made_up=True).status_code == 200


@pytest.mark.parametrize("route", [CHAT, COMPLETIONS])
def test_a_stream_has_usage_only_on_request_in_a_last_chunk(engine, route):
    *plain, done = events(ask(engine, route, STORY, 3, stream=True))
    *counted, last, _ = events(ask(engine, route, STORY, 3, stream=True, stream_options={"include_usage": True}))

    assert done == (None, "[DONE]")
    assert plain[-1][1]["choices"][0]["finish_reason"] == "length"
    assert not any("usage" in chunk for _, chunk in plain + counted)
    assert last[1]["choices"] == []
    assert last[1]["usage"]["completion_tokens"] == 3
    assert "cached_tokens" in last[1]["usage"]["prompt_tokens_details"]


def test_continuous_usage_is_on_every_chunk(engine):
    options = {"include_usage": True, "continuous_usage_stats": True}

    *chunks, _ = events(ask(engine, CHAT, STORY, 3, stream=True, stream_options=options))

    so_far = [chunk["usage"]["completion_tokens"] for _, chunk in chunks]
    assert (so_far[0], so_far[-1]) == (0, 3)
    assert so_far == sorted(so_far)


@pytest.mark.parametrize(
    ("route", "names"),
    [
        (
            MESSAGES,
            "message_start content_block_start content_block_delta content_block_stop message_delta message_stop",
        ),
        (
            RESPONSES,
            "created in_progress output_item.added content_part.added output_text.delta output_text.done "
            "content_part.done output_item.done completed",
        ),
    ],
    ids=[MESSAGES, RESPONSES],
)
def test_named_events_come_in_order(engine, route, names):
    stream = events(ask(engine, route, STORY, stream=True))

    assert [name.removeprefix("response.") for name, _ in stream] == names.split()
    assert all(name == data["type"] for name, data in stream)


@every_route
def test_an_unknown_model_is_404_and_names_the_served_ones(engine, route):
    response = ask(engine, route, "Hello", model="absent")

    assert response.status_code == 404
    assert engine.model in response.json()["error"]["message"]


@every_route
def test_a_validation_error_names_the_field_and_not_the_salt(engine, route):
    salt = new_salt()

    response = post(engine, route, {"model": engine.model, "max_tokens": 1, "cache_salt": salt})

    assert response.status_code == 400
    assert PROMPT_FIELD[route] in response.json()["error"]["message"]
    assert salt not in response.text


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_longer_than_the_context_is_refused_before_any_stream(engine, stream):
    longest = get(engine, "/v1/models").json()["data"][0]["max_model_len"]

    response = ask(engine, CHAT, fresh_prompt(longest + 1), stream=stream)

    assert response.status_code == 400
    assert response.json()["error"]["param"] == "input_tokens"
    assert f"maximum context length is {longest} tokens" in response.json()["error"]["message"]


def test_stream_options_need_a_stream(engine):
    response = ask(engine, CHAT, "Hello", stream_options={"include_usage": True})

    assert (response.status_code, response.json()["error"]["param"]) == (400, "stream_options")


def test_malformed_json_is_400(engine):
    response = http.post(engine.url + CHAT, data="{,", headers={"Content-Type": "application/json"})

    assert (response.status_code, response.json()["error"]["type"]) == (400, "Bad Request")


@pytest.mark.parametrize("path", ["/absent", "/reset_prefix_cache"])
def test_unknown_and_development_paths_are_404(engine, path):
    response = post(engine, path, {})

    assert (response.status_code, response.json()) == (404, {"detail": "Not Found"})


def test_the_hit_counter_follows_the_cached_counts(engine, block_size):
    prompt = token_ids(block_size + 1)
    before = metric(engine, "prefix_cache_hits_total")

    hits = sum(cached(ask(engine, COMPLETIONS, prompt)) for _ in range(2))

    assert metric(engine, "prefix_cache_hits_total") - before == hits == block_size


def test_tokenize_agrees_with_usage(engine):
    tokenized = post(engine, "/tokenize", {"messages": [{"role": "user", "content": STORY}]}).json()

    assert tokenized["count"] == len(tokenized["tokens"]) == counts(ask(engine, CHAT, STORY))[0]


def test_the_preflight_reads_everything_and_finds_nothing_to_change(engine):
    facts = inspect_engine(engine.url, None)

    assert Version(facts.version) == Version(get(engine, "/version").json()["version"])
    assert [model.name for model in facts.models] == [engine.model]
    assert facts.models[0].max_model_len > facts.block_size >= 16
    assert (facts.prefix_caching, facts.token_details) == (True, True)
    assert {f"POST {route}" for route in GENERATIVE_ROUTES} | {"GET /metrics"} <= set(facts.routes)
    assert findings(facts, shared=True) == []
