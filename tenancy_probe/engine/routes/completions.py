from typing import Annotated

import msgspec
from aiohttp import web

from tenancy_probe.engine import tokens
from tenancy_probe.engine.bodies import Positive, read_body
from tenancy_probe.engine.core import ENGINE, Run
from tenancy_probe.engine.routes.sampling import (
    SamplingBody,
    counts,
    envelope,
    finish_reason,
    totals,
    with_usage,
)
from tenancy_probe.engine.wire import Events, Json, nulls, reply, stream

ROUTE = "/v1/completions"
routes = web.RouteTableDef()

TokenId = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class CompletionBody(SamplingBody, kw_only=True):
    prompt: str | list[TokenId]
    max_tokens: Positive | None = 16


@routes.post(ROUTE)
async def complete(request: web.Request) -> web.StreamResponse:
    engine = request[ENGINE]
    body = await read_body(request, CompletionBody, engine.options)
    prompt = tokens.encode(body.prompt) if isinstance(body.prompt, str) else body.prompt
    run = engine.admit(ROUTE, body, prompt, body.prose(engine.options.max_model_len), body.max_tokens, request.headers)
    head = envelope(run, "cmpl", "text_completion")
    details = {"cached_tokens": run.cache.cached}
    if body.stream:
        return await stream(request, with_usage(_chunks(run), run, body, head, details), named=False)
    choice = _choice(run, await run.complete()) | nulls("prompt_logprobs", "routed_experts")
    return reply(head | {"choices": [choice]} | totals(run, details | nulls("created_cache_tokens")))


async def _chunks(run: Run) -> Events:
    async for piece in run.generate():
        yield {"choices": [_choice(run, piece)], "usage": counts(run, run.output_tokens)}


def _choice(run: Run, text: str) -> Json:
    unused = nulls("logprobs", "stop_reason", "prompt_token_ids", "token_ids")
    return {"index": 0, "text": text, "finish_reason": finish_reason(run)} | unused
