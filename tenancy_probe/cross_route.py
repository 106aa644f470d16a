"""Counts for a route that reports none, on an engine that also serves completions: both write to one cache."""

import secrets
from functools import partial

from tenancy_probe.caller import Caller
from tenancy_probe.inconclusive_reasons import inconclusive
from tenancy_probe.prompts import fresh_prompt
from tenancy_probe.routes import COMPLETIONS
from tenancy_probe.samples import Arm, Recorder, Step
from tenancy_probe.shape import CacheShape
from tenancy_probe.verdict import CheckResult, Doubt, Verdict

NAME = "Routes with no counts"


def planned_crossing_requests(route: str, shape: CacheShape) -> int:
    return shape.on(route).most_sends(shape.short_words) + 1


def check_crossing(
    recorder: Recorder, tenant: Caller, engine: Caller, route: str, *, shape: CacheShape
) -> CheckResult | None:
    """The tenant sends a prompt on `route` with a salt of its choosing, and must find it by its own completion.

    None where the two routes turn out not to meet in the cache, which leaves timing to decide.
    """
    shape = shape.on(route)
    words = shape.short_words
    prompt, decoy = fresh_prompt(words), {"cache_salt": f"decoy-{secrets.token_hex(8)}"}
    send = partial(recorder.send, prompt=prompt, trial=1, route=COMPLETIONS, arm=Arm.DECOY_SALT)
    where = f"for {tenant.name} on {route}"

    def prime() -> str | None:
        steps = [Step.COLD, *[Step.SPREAD] * (shape.draw_sends(words) - 1)]
        return next(filter(None, (send(tenant, route=route, step=step, fields=decoy).refusal for step in steps)), None)

    refusal = prime()
    own = send(tenant, step=Step.REPEAT)
    if refusal := refusal or own.refusal:
        return inconclusive(NAME, {Doubt.REFUSED: f"{where}. The answer was {refusal}"})
    if own.hit is None or own.wholly_cached:
        return inconclusive(NAME, {Doubt.NO_COUNTS if own.hit is None else Doubt.ALL_CACHED: where})
    if own.hit:
        reason = f"What {tenant.name} sent on {route} was cached under the salt of its completions."
        return CheckResult(NAME, Verdict.PASS, reason)

    for salt, arm, fields in ("no salt", Arm.LOST_SALT, {}), ("the client's salt", Arm.DECOY_SALT, decoy):
        # A fresh prompt each time, since an earlier completion may be what lost its salt.
        send = partial(send, prompt=fresh_prompt(words), trial=2, arm=arm)
        prime()
        if send(engine, step=Step.TRY, fields=fields).hit:
            reason = f"A prompt that {tenant.name} sent on {route} was cached under {salt}."
            remedy = "Check that the gateway sets the salt on this route, and that this vLLM release honours it there."
            return CheckResult(NAME, Verdict.FAIL, reason, remedy)
    return None if shape.grain else inconclusive(NAME, {Doubt.CACHING_OFF: where})
