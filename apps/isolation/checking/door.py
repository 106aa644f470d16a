"""The access and exposure checks. They are about the pool's way in, so they hold for all its tenants alike."""

from collections.abc import Iterator
from functools import partial

from django.views.decorators.debug import sensitive_variables

from apps.catalog.models import Part
from apps.gateways.services import probe_keys, revoke_probe_key
from apps.isolation.checking.plan import Plan
from apps.isolation.results import Area, Result, placed
from apps.salts.models import CANARY
from tenancy_gateway import routes
from tenancy_probe import access, exposure
from tenancy_probe.caller import Caller


@sensitive_variables()
def check_door(plan: Plan) -> Iterator[Result]:
    """Each result comes as it is found, so that an outage later on cannot wipe out a fail."""
    pool, model = plan.pool, plan.models[0]
    endpoints = pool.endpoints.all()
    engine_routes = {route for endpoint in endpoints for route in endpoint.engine.routes}
    with probe_keys([CANARY], pool, model, requests_per_minute=access.REQUESTS_PER_MINUTE) as (key,):
        caller = Caller("canary", plan.url, key)
        exposed = exposure.check_exposure(
            caller,
            engine_routes if all(endpoint.engine.routes for endpoint in endpoints) else (),
            allowed={f"{method} {path}" for method, path in routes.ALLOWED},
            third_party=plan.driver.third_party,
        )
        yield from placed(Area.EXPOSURE, [exposed], part=Part.GATEWAY)
        refused = access.check_access(
            caller,
            model=model,
            other_models=list(pool.served_models.exclude(name=model).values_list("name", flat=True)),
            open_paths=plan.open_paths,
            closed_paths=[path for method, path in routes.ALLOWED if method == "POST" and path not in plan.open_paths],
            third_party=plan.driver.third_party,
            revoke=partial(revoke_probe_key, key, pool),
        )
        yield from placed(Area.ACCESS, refused, part=Part.GATEWAY)
