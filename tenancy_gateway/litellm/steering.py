"""Decides, for each attempt that LiteLLM's router makes, whether it goes to the door, elsewhere or nowhere."""

from typing import Any

from tenancy_gateway import routes
from tenancy_gateway.litellm import addresses, bundle
from tenancy_gateway.litellm.calls import TenantCall, UnadoptedCall
from tenancy_gateway.litellm.door import PASS_HEADER
from tenancy_gateway.litellm.visit import Visit
from tenancy_gateway.litellm.worker import Worker
from tenancy_gateway.refusal import denied, unavailable
from tenancy_gateway.snapshot import Snapshot

# LiteLLM's names for the calls that the door can serve, and the route that each is logged under.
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


def steer(worker: Worker, visit: Visit | None, call_type: str, address: object, options: dict[str, Any]) -> bool:
    """Points `options` at the door if `address` is ours, and says so. Raises a Refusal to stop the attempt."""
    if address == worker.door.url:
        # One LiteLLM call inside another, as when it turns messages into chat.
        return False
    if visit and (refusal := visit.refusal):
        raise refusal
    snapshot = worker.snapshot
    if snapshot is None or worker.has_stopped:
        # Nobody can say which addresses are ours, or whether they are still only observed.
        if address and addresses.self_hosting_provider(options):
            raise unavailable("not_serving", "This gateway replica has no current configuration.")
        return False
    pool = addresses.pool_at(snapshot, address)
    if pool is None and address != bundle.PLACEHOLDER:
        return False
    if pool and snapshot.observe_only:
        worker.count_unadopted(visit.team if visit else "")
        return False

    worker.check_open()
    if visit is None or visit.is_over or not visit.digest or call_type not in _ROUTES:
        raise denied(403, "route_closed", "This route is closed for this model.")
    call = _call(worker, snapshot, visit, visit.route or _ROUTES[call_type], pool, str(options.get("model")))
    token = worker.door.issue_pass(visit, call)
    # A client that the router made has the engine's address built in.
    for name in ("client", "base_url"):
        options.pop(name, None)
    options.update(api_base=worker.door.url, api_key="unused", max_retries=0, cache=dict(NO_CACHE))
    # LiteLLM reads one on some routes and the other on the rest. The door passes neither on.
    options.update(headers={PASS_HEADER: token}, extra_headers={PASS_HEADER: token})
    return True


def _call(worker: Worker, snapshot: Snapshot, visit: Visit, route: str, pool: str | None, model: str) -> TenantCall:
    call, visit.waiting = visit.waiting, None
    if call:
        return call
    if visit.digest in snapshot.keys and (pool or visit.model):
        call = TenantCall(worker.replica, route, visit.started)
    elif pool:
        worker.count_unadopted(visit.team)
        owner = f"team {visit.team}" if visit.team else f"key {visit.digest}"
        call = UnadoptedCall(worker.replica, route, visit.started, owner, pool, model)
    else:
        raise denied(404, "model_not_found", "That model does not exist, or this key may not use it.")
    visit.add(call)
    call.authenticate_digest(visit.digest)
    return call
