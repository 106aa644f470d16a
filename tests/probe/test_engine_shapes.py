"""The simulated engine's replies have the same keys as real vLLM's, at every depth."""

import pytest

from tests.probe.calls import CHAT, COMPLETIONS, GENERATIVE_ROUTES, ask, events, get, post

pytestmark = [pytest.mark.real_engine, pytest.mark.exhaustive]

STORY = "Tell me a long story about a"


def keys(value, path=""):
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in {f"{path}.{name}"} | keys(item, f"{path}.{name}")}
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{path}[]")}
    return set()


def shape(response):
    if response.headers["Content-Type"].startswith("text/event-stream"):
        return {key for name, data in events(response) for key in keys(data, name or "")}
    return keys(response.json()) | {f"status {response.status_code}"}


@pytest.fixture
def assert_same_shape(simulated, real_vllm):
    def compare(call):
        assert shape(call(simulated)) == shape(call(real_vllm))

    return compare


@pytest.mark.parametrize("route", GENERATIVE_ROUTES)
@pytest.mark.parametrize(
    "fields",
    [{}, {"stream": True}, {"model": "absent"}, {"cache_salt": "a/b"}, {"cache_salt": ""}],
    ids=["whole", "streamed", "unknown model", "bad salt", "empty salt"],
)
def test_replies_agree(assert_same_shape, route, fields):
    assert_same_shape(lambda engine: ask(engine, route, STORY, 3, **fields))


@pytest.mark.parametrize("route", GENERATIVE_ROUTES)
def test_refusals_of_a_missing_or_overlong_prompt_agree(assert_same_shape, route):
    assert_same_shape(lambda engine: post(engine, route, {"model": engine.model}))
    assert_same_shape(lambda engine: ask(engine, route, "day " * 3000))


@pytest.mark.parametrize("route", [CHAT, COMPLETIONS])
@pytest.mark.parametrize("continuous", [False, True])
def test_streams_with_usage_agree(assert_same_shape, route, continuous):
    options = {"include_usage": True, "continuous_usage_stats": continuous}

    assert_same_shape(lambda engine: ask(engine, route, STORY, 3, stream=True, stream_options=options))


def test_descriptions_of_the_server_agree(assert_same_shape):
    assert_same_shape(lambda engine: get(engine, "/version"))
    assert_same_shape(lambda engine: get(engine, "/v1/models"))
    assert_same_shape(lambda engine: post(engine, "/tokenize", {"prompt": STORY}))
