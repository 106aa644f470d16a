"""First calls that work when pasted. They stream, so that they give the charts a TTFT."""

import json
import shlex

_MESSAGES = [{"role": "user", "content": "Say hello."}]


def curl_example(url: str, key: str, model: str) -> str:
    body = json.dumps({"model": model, "messages": _MESSAGES, "max_tokens": 32, "stream": True})
    return (
        f"curl {shlex.quote(url + '/chat/completions')} \\\n"
        f"  -H 'Authorization: Bearer {key}' \\\n"
        "  -H 'Content-Type: application/json' \\\n"
        f"  -d {shlex.quote(body)}"
    )


def python_example(url: str, key: str, model: str) -> str:
    return f"""\
from openai import OpenAI

client = OpenAI(base_url={json.dumps(url)}, api_key="{key}")
stream = client.chat.completions.create(
    model={json.dumps(model)},
    messages={json.dumps(_MESSAGES)},
    max_tokens=32,
    stream=True,
)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="")"""
