"""Puts back what LiteLLM loses of a request on its way to the door, and refuses what it would lose of the answer."""

from typing import Any

from tenancy_gateway import routes
from tenancy_gateway.refusal import bad_request
from tenancy_gateway.rules import fields

# LiteLLM's guardrails may have taken any of these out on purpose.
_CONTENT = frozenset({"documents", "input", "instructions", "messages", "prompt", "system", "tool_choice", "tools"})
_LOST_FROM_STREAMS = {
    routes.CHAT: ("return_prompt_text", "return_token_ids"),
    routes.COMPLETIONS: ("logprobs", "return_token_ids", "return_weight_versions"),
}


def withhold(route: str, body: dict[str, Any]) -> None:
    """Takes out what LiteLLM would fail on. `restore` brings it back."""
    if route == routes.COMPLETIONS:
        body.pop("response_format", None)


def restore(route: str, asked: dict[str, Any], engine_route: str, body: dict[str, Any]) -> None:
    """Changes `body`, which LiteLLM made from `asked`. The request rules come after this."""
    for name in _LOST_FROM_STREAMS.get(route, ()) if asked.get("stream") else ():
        if asked.get(name) is not None and asked[name] is not False:
            message = f"This gateway cannot stream the answer to `{name}`. Remove it, or do not stream."
            raise bad_request("unsupported_field", message, name)
    names = asked.keys() - _CONTENT - {"stream", "stream_options"}
    if route != engine_route:
        names &= (fields.PASSED[route] & fields.PASSED[engine_route]) | fields.REFUSED
    for name in names:
        body.setdefault(name, asked[name])
    if engine_route == routes.CHAT:
        _restore_schemas(asked, body)
    if route == routes.MESSAGES and engine_route == routes.CHAT:
        _restore_thinking(asked, body)
    # LiteLLM raises it to 16.
    if type(most := asked.get("max_output_tokens")) is int and body.get("max_output_tokens") == 16:
        body["max_output_tokens"] = min(most, 16)


def _restore_schemas(asked: dict[str, Any], body: dict[str, Any]) -> None:
    """LiteLLM strips `strict` and `additionalProperties` from each tool."""
    given = _functions(asked)
    for name, function in _functions(body).items():
        for ours, theirs in (("strict", "strict"), ("parameters", "parameters"), ("parameters", "input_schema")):
            if theirs in given.get(name, ()):
                function[ours] = given[name][theirs]


def _functions(body: dict[str, Any]) -> dict[str, dict[str, Any]]:
    tools = body.get("tools")
    functions = (_inside(tool, "function") or tool for tool in (tools if isinstance(tools, list) else ()))
    return {name: each for each in functions if isinstance(name := _inside(each, "name"), str)}


def _restore_thinking(asked: dict[str, Any], body: dict[str, Any]) -> None:
    """As vLLM itself reads these two on /v1/messages."""
    thinking = asked.get("thinking")
    if (effort := _inside(asked.get("output_config"), "effort")) and _inside(thinking, "type") != "disabled":
        body["reasoning_effort"] = effort
    if budget := _inside(thinking, "budget_tokens"):
        body["thinking_token_budget"] = budget


def _inside(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
