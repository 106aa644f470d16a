"""The routes that take a salt: what a probe on each looks like, and where its reply keeps the counts."""

from typing import NamedTuple

import msgspec

from tenancy_probe.transport import Reply

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"

COUNTED_ROUTES = (CHAT, COMPLETIONS, RESPONSES, MESSAGES)
# Their replies never say how many tokens were cached, so only timing can check them.
TIMED_ROUTES = (EMBEDDINGS, RERANK)
ROUTES = COUNTED_ROUTES + TIMED_ROUTES
# On the others vLLM ignores the header that pins a data-parallel rank.
RANKED_ROUTES = (CHAT, COMPLETIONS, MESSAGES)


class Counts(NamedTuple):
    prompt_tokens: int | None = None
    cached_tokens: int | None = None


class _Document(msgspec.Struct):
    id: object = None
    usage: object = None


def probe_body(route: str, prompt: str) -> dict[str, object]:
    conversation = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 1}
    bodies: dict[str, dict[str, object]] = {
        CHAT: conversation,
        COMPLETIONS: {"prompt": prompt, "max_tokens": 1},
        RESPONSES: {"input": prompt, "max_output_tokens": 1},
        MESSAGES: conversation,
        EMBEDDINGS: {"input": prompt},
        RERANK: {"query": prompt, "documents": ["word"]},
    }
    return bodies[route]


def read_reply(reply: Reply) -> tuple[str | None, Counts]:
    """The reply's id and counts, as far as it gives them."""
    document = reply.decode(_Document) or _Document()
    return (document.id if isinstance(document.id, str) else None), _counts(document.usage)


def _counts(usage: object) -> Counts:
    match usage:
        case {"prompt_tokens": int(total), "prompt_tokens_details": {"cached_tokens": int(cached)}} | {
            "input_tokens": int(total),
            "input_tokens_details": {"cached_tokens": int(cached)},
        }:
            return Counts(total, cached)
        # Anthropic's input_tokens leaves out what was read from the cache or written to it.
        case {
            "input_tokens": int(rest),
            "cache_read_input_tokens": int(cached),
            "cache_creation_input_tokens": int(new),
        }:
            return Counts(rest + cached + new, cached)
        case {"input_tokens": int(rest), "cache_read_input_tokens": int(cached)}:
            return Counts(rest + cached, cached)
        case {"prompt_tokens": int(total)} | {"input_tokens": int(total)}:
            return Counts(total)
    return Counts()
