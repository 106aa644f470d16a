from typing import Any, Literal

import msgspec
from aiohttp import web

from tenancy_probe.engine import answers
from tenancy_probe.engine.bodies import Positive, read_body
from tenancy_probe.engine.conversation import Message, render
from tenancy_probe.engine.core import ENGINE, Run
from tenancy_probe.engine.errors import bad_parameter
from tenancy_probe.engine.routes.sampling import (
    SamplingBody,
    counts,
    envelope,
    finish_reason,
    totals,
    with_usage,
)
from tenancy_probe.engine.wire import Events, Json, nulls, reply, stream

ROUTE = "/v1/chat/completions"
routes = web.RouteTableDef()


class Function(msgspec.Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Tool(msgspec.Struct):
    function: Function


class JsonSchema(msgspec.Struct):
    schema: dict[str, Any] | None = None


class ResponseFormat(msgspec.Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class ChatBody(SamplingBody, kw_only=True):
    messages: list[Message]
    max_tokens: Positive | None = None
    max_completion_tokens: Positive | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | Tool | None = "auto"
    response_format: ResponseFormat | None = None


@routes.post(ROUTE)
@routes.post("/invocations")  # The same inference, outside the paths that the API key guards.
async def chat(request: web.Request) -> web.StreamResponse:
    engine = request[ENGINE]
    body = await read_body(request, ChatBody, engine.options)
    function = _function_to_call(body)
    answer = _answer(body, function, engine.options.max_model_len)
    limit = body.max_completion_tokens or body.max_tokens
    run = engine.admit(ROUTE, body, render(body.messages, body.tools), answer, limit, request.headers)
    details = {"cached_tokens": run.cache.cached, "created_cache_tokens": run.cache.created}
    # vLLM ends a call to a tool that the client named with "stop".
    ending = "tool_calls" if function and not isinstance(body.tool_choice, Tool) else "stop"
    if body.stream:
        head = envelope(run, "chatcmpl", "chat.completion.chunk")
        chunks = with_usage(_chunks(run, function, ending), run, body, head, details)
        return await stream(request, chunks, named=False)

    message = _message(run, function, await run.complete())
    choice = {"index": 0, "message": message, "finish_reason": finish_reason(run, ending)}
    return reply(
        envelope(run, "chatcmpl", "chat.completion")
        | {"choices": [choice | nulls("logprobs", "stop_reason", "token_ids", "routed_experts")]}
        | nulls("prompt_logprobs", "prompt_token_ids", "prompt_text")
        | totals(run, details)
    )


def _function_to_call(body: ChatBody) -> Function | None:
    """The named tool, or else the first, unless the last message is already a tool's result."""
    functions = [tool.function for tool in body.tools or []]
    if isinstance(body.tool_choice, Tool):
        for function in functions:
            if function.name == body.tool_choice.function.name:
                return function
        raise bad_parameter("tool_choice", "The tool in `tool_choice` does not match any of the `tools`.")
    answered = bool(body.messages) and body.messages[-1].role == "tool"
    if not functions or body.tool_choice == "none" or (answered and body.tool_choice != "required"):
        return None
    return functions[0]


def _answer(body: ChatBody, function: Function | None, longest: int) -> list[str]:
    if function:
        return answers.json_for(function.parameters)
    if (wanted := body.response_format) and wanted.type != "text":
        return answers.json_for(wanted.json_schema.schema if wanted.json_schema else None)
    return body.prose(longest)


def _message(run: Run, function: Function | None, text: str) -> Json:
    said: Json = {"content": None, "tool_calls": [_call(run, function, text)]} if function else {"content": text}
    return {"role": "assistant"} | said | nulls("refusal", "annotations", "audio", "function_call", "reasoning")


def _call(run: Run, function: Function, arguments: str) -> Json:
    called = {"name": function.name, "arguments": arguments}
    return {"id": f"chatcmpl-tool-{run.id}", "type": "function", "function": called}


async def _chunks(run: Run, function: Function | None, ending: str) -> Events:
    def usage(output_tokens: int) -> Json:
        return counts(run, output_tokens) | nulls("completion_tokens_details")

    async for piece in run.generate():
        first = run.output_tokens == 1
        if first:
            opening = {"index": 0, "delta": {"role": "assistant", "content": ""}}
            unused = nulls("prompt_token_ids", "prompt_text")
            yield {"choices": [opening | nulls("logprobs", "finish_reason")], "usage": usage(0)} | unused

        delta: Json = {"content": piece}
        if function:
            call = _call(run, function, piece) if first else {"function": {"arguments": piece}}
            delta = {"tool_calls": [{"index": 0} | call]}
        reason = finish_reason(run, ending)
        choice = {"index": 0, "delta": delta, "finish_reason": reason} | nulls("logprobs", "token_ids")
        if reason:
            choice["stop_reason"] = None
        yield {"choices": [choice], "usage": usage(run.output_tokens)}
