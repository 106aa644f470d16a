import socket

import pytest

from tenancy_probe import preflight, transport
from tenancy_probe.preflight import EngineError, ServedModel, findings, inspect_engine, normalise_url
from tests.probe.stubs import serving
from tests.support.engines import free_port, simulated_engine

KEY = "engine-key-1234"
BARE_VLLM = {
    "/version": (200, {"version": "0.32.0"}),
    "/v1/models": (200, {"data": [{"id": "smol", "owned_by": "vllm"}]}),
}


def stub(answers):
    """A vLLM with nothing optional switched on, but for `answers`."""
    return serving(lambda request: (BARE_VLLM | answers).get(request.path, (404, {"detail": "Not Found"})))


def failure(url, key=KEY):
    with pytest.raises(EngineError) as raised:
        inspect_engine(url, key)
    message = str(raised.value)
    assert url in message
    assert KEY not in message
    return message


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("  http://vllm.internal:8000/ \n", "http://vllm.internal:8000"),
        ("HTTPS://VLLM.internal/v1", "https://vllm.internal"),
        ("http://127.0.0.1:8000/Pool-A/v1/", "http://127.0.0.1:8000/Pool-A"),
        ("http://[::1]:8000/v1", "http://[::1]:8000"),
        ("http://v1", "http://v1"),
    ],
)
def test_a_url_is_reduced_to_the_engines_root(text, url):
    assert normalise_url(text) == url


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "starts with http://"),
        ("vllm.internal:8000", "starts with http://"),
        ("ftp://vllm.internal", "starts with http://"),
        ("http://user:secret@vllm.internal", "user name and password"),
        ("http://vllm.internal/?key=secret", "query"),
        ("http://vllm.internal/#secret", "fragment"),
        ("http://vllm .internal", "spaces"),
        ("http://vllm.internal\\path", "backslashes"),
        ("http://", "valid host"),
        ("http://a..b", "valid host"),
        ("http://[::1", "valid host"),
        ("http://vllm.internal:0", "1 to 65535"),
        ("http://vllm.internal:65536", "1 to 65535"),
        ("http://vllm.internal:secret", "1 to 65535"),
    ],
)
def test_a_bad_url_is_explained_without_being_quoted(text, message):
    with pytest.raises(ValueError, match=message) as raised:
        normalise_url(text)
    assert "secret" not in str(raised.value)
    with pytest.raises(EngineError, match=message):
        inspect_engine(text, None)


def test_facts_are_read_with_the_key_and_not_without_it():
    with simulated_engine("--block-size=64", "--max-model-len=4096", models=["a", "b"], api_key=KEY) as engine:
        facts = inspect_engine(f"{engine.url}/v1/", KEY)
        assert "needs an API key" in failure(engine.url, None)
        assert "refused the API key" in failure(engine.url, f"{KEY}-stale")

    assert facts.models == (ServedModel("a", "a", 4096), ServedModel("b", "b", 4096))
    assert (facts.block_size, facts.token_details) == (64, True)


def test_a_badly_started_engine_gets_every_finding_blocking_ones_first(monkeypatch):
    monkeypatch.setenv("VLLM_SERVER_DEV_MODE", "1")
    flags = "--engine-version=0.29.0", "--no-enable-prefix-caching", "--no-enable-prompt-tokens-details"

    with simulated_engine(*flags) as engine:
        codes = [finding.code for finding in findings(inspect_engine(engine.url, None), shared=True)]

    assert codes == ["too_old", "development_mode", "caching_off", "token_details_off"]


@pytest.mark.parametrize("flag", ["--runner=pooling", "--engine-version=0.23.0"])
def test_token_details_are_unknown_where_a_tiny_request_cannot_show_them(flag):
    with simulated_engine(flag) as engine:
        assert inspect_engine(engine.url, None).token_details is None


def test_what_an_engine_does_not_publish_is_unknown():
    with stub({}) as url:
        facts = inspect_engine(url, None)

    assert (facts.block_size, facts.prefix_caching, facts.token_details, facts.routes) == (
        None,
        None,
        None,
        (),
    )


def test_the_largest_block_size_is_taken_and_similar_labels_are_not():
    metrics = (
        b'vllm:cache_config_info{block_size="16",enable_prefix_caching="False",mamba_block_size="4096"} 1\n'
        b'vllm:cache_config_info{block_size="528",enable_prefix_caching="True"} 1\n'
    )
    with stub({"/metrics": (200, metrics)}) as url:
        facts = inspect_engine(url, None)

    assert (facts.block_size, facts.prefix_caching) == (528, True)


@pytest.mark.parametrize(
    ("path", "answer", "message"),
    [
        ("/version", (404, b""), "does not look like vLLM"),
        ("/version", (200, b"<html>\xff"), "/version is not the JSON"),
        ("/version", (200, {"version": 3}), "/version is not the JSON"),
        ("/version", (200, b"{", ("Content-Length", "99")), "cut off"),
        ("/v1/models", (200, {"data": "none"}), "/v1/models is not the JSON"),
        ("/v1/models", (200, {"data": []}), "serves no model"),
        ("/v1/models", (200, {"data": [{"id": "x", "owned_by": "openai"}]}), "does not look like vLLM"),
        ("/v1/completions", (200, {}), "/v1/completions is not the JSON"),
        ("/v1/completions", (503, {"error": {"message": f"No room for {KEY}"}}), "HTTP 503: No room for"),
        ("/openapi.json", (200, []), "/openapi.json is not the JSON"),
    ],
)
def test_a_wrong_reply_is_explained(path, answer, message):
    with stub({path: answer}) as url:
        assert message in failure(url)


def test_a_redirect_is_not_followed(simulated):
    with stub({"/version": (307, b"", ("Location", f"{simulated.url}/version"))}) as url:
        assert "redirects are not followed" in failure(url)


def test_an_oversized_reply_is_refused(monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 2**20)

    with stub({"/metrics": (200, b"x" * (2**20 + 1))}) as url:
        assert "larger than 1 MB" in failure(url)


def test_a_closed_port_is_explained():
    assert "connection was refused" in failure(f"http://127.0.0.1:{free_port()}")


def test_a_server_that_never_answers_is_explained(monkeypatch):
    monkeypatch.setattr(preflight, "READ_SECONDS", 0.05)

    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "did not answer within" in failure(f"http://127.0.0.1:{silent.getsockname()[1]}")


def test_an_unknown_host_is_explained(monkeypatch):
    def no_such_host(*arguments):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", no_such_host)

    assert "host name was not found" in failure("http://localhost:8000")


def test_https_to_a_plain_port_is_explained(simulated):
    assert "TLS handshake failed" in failure(simulated.url.replace("http:", "https:"))


def test_a_key_that_cannot_be_sent_is_explained(simulated):
    assert "line break" in failure(simulated.url, f"{KEY}\n")


def test_loopback_bypasses_a_configured_proxy(simulated, monkeypatch):
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    with serving(lambda request: (502, b"")) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        assert inspect_engine(simulated.url, None).block_size == 16
