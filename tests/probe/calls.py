"""The same request on each generative route, and the same reading of its reply."""

import json

import requests

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
GENERATIVE_ROUTES = [CHAT, COMPLETIONS, RESPONSES, MESSAGES]
PROMPT_FIELD = {CHAT: "messages", COMPLETIONS: "prompt", RESPONSES: "input", MESSAGES: "messages"}

http = requests.Session()
http.trust_env = False


def post(engine, route, body, **options):
    return http.post(engine.url + route, json=body, timeout=60, **options)


def get(engine, path, **options):
    return http.get(engine.url + path, timeout=60, **options)


def ask(engine, route, prompt, tokens=1, **fields):
    field = PROMPT_FIELD[route]
    body = {
        "model": engine.model,
        field: [{"role": "user", "content": prompt}] if field == "messages" else prompt,
        "max_output_tokens" if route == RESPONSES else "max_tokens": tokens,
        "temperature": 0,
    }
    return post(engine, route, body | fields)


def counts(response):
    """All the prompt's tokens, and those that came from the cache."""
    assert response.status_code == 200, response.text
    match response.json()["usage"]:
        case {"prompt_tokens": total, "prompt_tokens_details": {"cached_tokens": cached}}:
            return total, cached
        case {"input_tokens": total, "input_tokens_details": {"cached_tokens": cached}}:
            return total, cached
        case {"input_tokens": rest, "cache_creation_input_tokens": new, "cache_read_input_tokens": cached}:
            return rest + new + cached, cached
    raise AssertionError(f"No cached count in {response.text}")


def cached(response):
    return counts(response)[1]


def events(response):
    """A stream as (name, data) pairs."""
    assert response.headers["Content-Type"] == "text/event-stream; charset=utf-8", response.text
    assert response.text.endswith("\n\n")
    parsed = []
    for block in response.text.removesuffix("\n\n").split("\n\n"):
        lines = dict(line.split(": ", 1) for line in block.split("\n"))
        parsed.append((lines.get("event"), "[DONE]" if lines["data"] == "[DONE]" else json.loads(lines["data"])))
    return parsed


def metric(engine, name):
    lines = get(engine, "/metrics").text.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"vllm:{name}{{"))
