"""Which routes a model really serves, at the cost of one short request each."""

from collections.abc import Sequence

import msgspec

from tenancy_probe.caller import Caller, Progress
from tenancy_probe.prompts import BEYOND_CHANCE, fresh_prompt
from tenancy_probe.routes import ROUTES

# No such path, or a model of another kind. A 401 or 403 is about the key, and says nothing of the route.
NOT_SERVED = (400, 404, 405, 501)


class ServedRoutes(msgspec.Struct, frozen=True):
    # A route where the key was refused is among these, so that the check reports it and does not skip it.
    served: list[str]
    # With the server's own words. For an unknown model this is every route.
    not_served: dict[str, str]


def served_routes(
    caller: Caller, *, model: str, routes: Sequence[str] = ROUTES, progress: Progress | None = None
) -> ServedRoutes:
    found = ServedRoutes([], {})
    for route in dict.fromkeys(routes):
        answer = caller.send(route, model, fresh_prompt(BEYOND_CHANCE), {})
        if progress:
            progress()
        if answer.refusal and answer.status in NOT_SERVED:
            found.not_served[route] = answer.refusal
        else:
            found.served.append(route)
    return found
