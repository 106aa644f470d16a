"""Decides, for each attempt of LiteLLM's router, whether it goes to the loopback server, elsewhere or nowhere."""

from typing import Any

from tenancy_gateway import routes
from tenancy_gateway.litellm import bundle, safety
from tenancy_gateway.litellm.calls import ProxyRequest, TenantCall, UnadoptedCall
from tenancy_gateway.litellm.loopback import PASS_HEADER
from tenancy_gateway.litellm.worker import Worker
from tenancy_gateway.refusal import denied, unavailable
from tenancy_gateway.snapshot import Snapshot

# LiteLLM's names for the calls that the loopback server can serve, and the route that each is logged under.
_ROUTES = {
    "acompletion": routes.CHAT,
    "atext_completion": routes.COMPLETIONS,
    "aresponses": routes.RESPONSES,
    "anthropic_messages": routes.MESSAGES,
    "aembedding": routes.EMBEDDINGS,
    "arerank": routes.RERANK,
}
# LiteLLM's response cache is common to all callers.
NO_CACHE = {"no-cache": True, "no-store": True}


def steer(
    worker: Worker, incoming: ProxyRequest | None, call_type: str, address: object, options: dict[str, Any]
) -> bool:
    """Points `options` at the loopback server if `address` is ours, and says so.

    Raises a Refusal to stop the attempt.
    """
    if address == worker.loopback.url:
        # One LiteLLM call inside another, as when it turns messages into chat.
        return False
    if incoming and (refusal := incoming.refusal):
        raise refusal
    snapshot = worker.snapshot
    if snapshot is None or worker.has_stopped:
        # Nobody can say which addresses are ours, or whether they are still only observed.
        if address and safety.self_hosting_provider(options):
            raise unavailable("not_serving", "This gateway replica has no current configuration.")
        return False
    pool = safety.pool_at(snapshot, address)
    if pool is None and address != bundle.PLACEHOLDER:
        return False
    if pool and snapshot.observe_only:
        worker.count_unadopted(incoming.team if incoming else "")
        return False

    worker.check_open()
    if incoming is None or incoming.is_over or not incoming.digest or call_type not in _ROUTES:
        raise denied(403, "route_closed", "This route is closed for this model.")
    call = _call(worker, snapshot, incoming, incoming.route or _ROUTES[call_type], pool, str(options.get("model")))
    token = worker.loopback.issue_pass(incoming, call)
    # A client that the router made has the engine's address built in.
    for name in ("client", "base_url"):
        options.pop(name, None)
    options.update(api_base=worker.loopback.url, api_key="unused", max_retries=0, cache=dict(NO_CACHE))
    # LiteLLM reads one on some routes and the other on the rest. The loopback server passes neither on.
    options.update(headers={PASS_HEADER: token}, extra_headers={PASS_HEADER: token})
    return True


def _call(
    worker: Worker, snapshot: Snapshot, incoming: ProxyRequest, route: str, pool: str | None, model: str
) -> TenantCall:
    call, incoming.waiting = incoming.waiting, None
    if call:
        return call
    if incoming.digest in snapshot.keys and (pool or incoming.model):
        call = TenantCall(worker.replica, route, incoming.started)
    elif pool:
        worker.count_unadopted(incoming.team)
        owner = f"team {incoming.team}" if incoming.team else f"key {incoming.digest}"
        call = UnadoptedCall(worker.replica, route, incoming.started, owner, pool, model)
    else:
        raise denied(404, "model_not_found", "That model does not exist, or this key may not use it.")
    incoming.add(call)
    call.authenticate_digest(incoming.digest)
    return call
