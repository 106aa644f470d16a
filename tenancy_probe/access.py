"""The access check: does the gateway refuse what it should, on every route?

All of it uses one key that may make one request a minute. That request lists the models, so on a sound gateway
nothing here reaches an engine.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tenancy_probe.caller import Caller
from tenancy_probe.knocking import Knock, knock, listed
from tenancy_probe.verdict import CheckResult, Verdict

REQUESTS_PER_MINUTE = 1
MODELS = "/v1/models"
MADE_UP_MODEL = "tenancy-admin-check"

_CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
_BODIES: dict[str, dict[str, object]] = {
    "/v1/chat/completions": _CHAT,
    "/v1/messages": _CHAT,
    "/v1/completions": {"prompt": "Hello", "max_tokens": 1},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 16},
    "/v1/embeddings": {"input": "Hello"},
    "/v1/rerank": {"query": "Hello", "documents": ["Hello"]},
}
_REMEDY = "Check that the tenants' endpoint leads to our gateway or plug-in, and that nothing passes calls round it."


def check_access(
    caller: Caller,
    *,
    model: str,
    other_models: Sequence[str],
    open_paths: Sequence[str],
    closed_paths: Sequence[str],
    revoke: Callable[[], None],
    third_party: bool = False,
) -> list[CheckResult]:
    """`caller` may use `model` alone, at `REQUESTS_PER_MINUTE`. `revoke` returns once every replica knows."""
    listing = knock(caller, MODELS)
    if listing.status != 200:
        reason = f"A valid key could not list its models ({listing.reply.error_message(caller.api_key)})."
        remedy = "A refusal shows nothing until a valid key works. Check the gateway's URL and its log."
        return [CheckResult("Controls", Verdict.INCONCLUSIVE, reason, remedy)]

    def on_every_route(who: Caller) -> list[Knock]:
        return [_call(who, path, model) for path in (MODELS, *open_paths)]

    # The minute may have ended meanwhile and allowed one more request. It cannot allow two.
    over = [each if _is_throttled(each) else _call(caller, each.path, model) for each in on_every_route(caller)]
    results = [_judge("Limits", "a key over its limit", over, _is_throttled)]
    foreign = [_call(caller, path, other) for other in (*other_models, MADE_UP_MODEL) for path in open_paths]
    results.append(_listed_too_many(listing, model) or _judge("Models", "another model", foreign, _is_ours))
    if closed_paths:
        closed = [_call(caller, path, model) for path in closed_paths]
        # LiteLLM lacks some routes altogether, and says so as an engine would.
        is_refusal = _is_denial if third_party else _is_ours
        results.append(_judge("Paths", "a route that is closed for this pool", closed, is_refusal))
    results.append(_judge("No key", "no key", on_every_route(replace(caller, api_key=None)), _is_unauthorised))
    revoke()
    results.append(_judge("A revoked key", "a revoked key", on_every_route(caller), _is_unauthorised))
    return results


def _call(caller: Caller, path: str, model: str) -> Knock:
    if path == MODELS:
        return knock(caller, path)
    return knock(caller, path, {"model": model, **_BODIES.get(path, {})}, as_form=path.startswith("/v1/audio/"))


def _is_denial(answer: Knock) -> bool:
    return answer.status in (401, 403, 404)


def _is_ours(answer: Knock) -> bool:
    """vLLM too answers 404 for a model or a route that it lacks."""
    return _is_denial(answer) and bool(answer.code)


def _is_throttled(answer: Knock) -> bool:
    return answer.status == 429


def _is_unauthorised(answer: Knock) -> bool:
    return answer.status == 401


def _judge(name: str, what: str, knocks: Sequence[Knock], is_refusal: Callable[[Knock], bool]) -> CheckResult:
    others = [each for each in knocks if not is_refusal(each)]
    # The limit is the gateway's last test, so a request that is throttled has passed every other.
    if admitted := [each for each in others if each.status in (200, 429)]:
        return CheckResult(name, Verdict.FAIL, f"With {what}, the gateway did not refuse {listed(admitted)}.", _REMEDY)
    if others:
        reason = f"With {what}, the answer was not the gateway's usual refusal: {listed(others)}."
        return CheckResult(name, Verdict.INCONCLUSIVE, reason, _REMEDY)
    routes = len({each.path for each in knocks})
    return CheckResult(name, Verdict.PASS, f"With {what}, every request was refused, on {routes} routes.")


def _listed_too_many(listing: Knock, model: str) -> CheckResult | None:
    match listing.reply.decode(dict):
        case {"data": [{"id": only}]} if only == model:
            return None
    return CheckResult("Models", Verdict.FAIL, f"{MODELS} does not list the key's one model alone.", _REMEDY)
