"""Edits what the limits script keeps in Redis."""

from tenancy_gateway import spend


def edit_state(rig, tenant, statement):
    script = f"""
        local state = cmsgpack.unpack(redis.call('GET', KEYS[1]))
        local history = cmsgpack.unpack(redis.call('GET', KEYS[2]) or cmsgpack.pack({{}}))
        {statement}
        redis.call('MSET', KEYS[1], cmsgpack.pack(state), KEYS[2], cmsgpack.pack(history))
    """
    names = [f"tenancy:limits:{part}:{spend.subject(tenant.slug)}" for part in ("state", "history")]
    rig.redis.eval(script, 2, *names)


def age_the_minute(rig, tenant, seconds):
    """Moves the tenant's counts into the past, in place of waiting."""
    ageing = f"for i = 1, #history, 3 do history[i] = history[i] - {seconds} end"
    edit_state(rig, tenant, f"state.second = state.second - {seconds} {ageing}")
