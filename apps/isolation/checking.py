"""Aims the cache check at a grant, through the endpoint that its tenant uses."""

from django.conf import settings
from django.views.decorators.debug import sensitive_variables

from apps.catalog import engine_keys
from apps.common.errors import Unavailable
from apps.gateways.models import internal_endpoint_of
from apps.gateways.services.probes import probe_keys
from apps.isolation.models import EndpointReport
from apps.salts.models import CANARY
from apps.tenants.models import Grant
from tenancy_gateway.routes import CHAT, COMPLETIONS
from tenancy_probe.cache import Caller, ProbeUnavailable, check_cache
from tenancy_probe.verdict import Verdict

PIN_HEADER = "X-Tenancy-Endpoint"


@sensitive_variables()
def measure(grant: Grant) -> list[EndpointReport]:
    pool, model, slug = grant.pool, grant.model.name, grant.tenant.slug
    engine_key, url = engine_keys.read(pool), internal_endpoint_of(pool.gateway)
    reports: list[EndpointReport] = []
    with probe_keys([slug, CANARY], pool, model) as (tenant_key, canary_key):
        for index, endpoint in enumerate(pool.endpoints.all()):
            pin = {PIN_HEADER: str(index)}
            served = next((served for served in endpoint.engine.models if served.name == model), None)
            try:
                report = check_cache(
                    Caller(slug, url, tenant_key, pin),
                    Caller("canary", url, canary_key, pin),
                    engine=Caller("engine", f"{endpoint.url}/v1", engine_key),
                    model=model,
                    block_size=endpoint.engine.block_size,
                    max_model_len=served.max_model_len if served else None,
                    routes=(CHAT, COMPLETIONS),
                    trials=settings.CHECK_TRIALS,
                )
            except ProbeUnavailable as error:
                # A retry must not wipe out a leak that was seen on another endpoint.
                if any(earlier.report.verdict is Verdict.FAIL for earlier in reports):
                    break
                raise Unavailable(f"The check cannot reach the engine at {endpoint.url}. {error}") from None
            reports.append(EndpointReport(endpoint.url, endpoint.engine.version, report))
    return reports
