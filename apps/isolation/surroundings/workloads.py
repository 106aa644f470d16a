"""Each tenant's own load on a pool: as it was at its busiest, or as it was asked for."""

from collections import defaultdict
from datetime import timedelta

from django.db.models import QuerySet, Sum
from django.utils import timezone

from apps.catalog.models import Pool
from apps.tenants.models import Tenant, TenantState
from apps.usage.models import HourlyUsage, PromptBand
from tenancy_probe.load import Load, Shape

LOOK_BACK = timedelta(days=7)
WORKING_MINUTES_A_DAY = 8 * 60
ASSUMED_PER_MINUTE, ASSUMED_INPUT, ASSUMED_OUTPUT = 10, 512, 128
ASSUMED_CONTEXT = 32_768
# A word can be more than one token.
USABLE_CONTEXT = 0.9


def loads_on(pool: Pool) -> list[Load]:
    """With tenants that are still being verified, so that a newcomer can be tried before it is let in."""
    grants = pool.grants.current().filter(tenant__state__in=[TenantState.LIVE, TenantState.VERIFYING])
    models: dict[Tenant, set[str]] = defaultdict(set)
    for grant in grants.select_related("tenant", "model").order_by("tenant__name"):
        models[grant.tenant].add(grant.model.name)
    usage = HourlyUsage.objects.filter(
        pool=pool.slug, hour__gte=timezone.now() - LOOK_BACK, requests__gt=0, output_tokens__gt=0
    )
    contexts, peaks, seen = _contexts(pool), _busiest_hours(usage), _shapes(usage)
    loads = []
    for tenant, names in models.items():
        if shapes := [shape for shape in seen[tenant.slug] if shape.model in names]:
            per_minute, source = peaks[tenant.slug] / 60, f"Its busiest hour in {LOOK_BACK.days} days"
        else:
            lengths = tenant.typical_input_tokens or ASSUMED_INPUT, tenant.typical_output_tokens or ASSUMED_OUTPUT
            shapes = [Shape(name, *lengths) for name in sorted(names)]
            per_minute, source = _requested_rate(tenant, sum(lengths))
        fitted = tuple(_fit(shape, contexts.get(shape.model, ASSUMED_CONTEXT)) for shape in shapes)
        objective, at_once = tenant.ttft_objective_ms, tenant.concurrent_requests
        loads.append(Load(tenant.slug, tenant.name, round(per_minute, 2), fitted, source, objective, at_once))
    return loads


def _busiest_hours(usage: QuerySet[HourlyUsage]) -> dict[str, int]:
    hours = usage.values_list("tenant", "hour").annotate(total=Sum("requests")).order_by("total")
    return {tenant: int(total) for tenant, _, total in hours}


def _shapes(usage: QuerySet[HourlyUsage]) -> dict[str, list[Shape]]:
    """The mean request of each model, band of prompt size and use of the cache."""
    group = ("tenant", "model", "prompt_band", "cache")
    sums: list[Sum] = [Sum(name) for name in ("requests", "unknown", "input_tokens", "cached_tokens", "output_tokens")]
    rows = usage.exclude(prompt_band=PromptBand.UNKNOWN).values_list(*group).annotate(*sums).order_by(*group)
    shapes = defaultdict(list)
    for tenant, model, _, _, *totals in rows:
        requests, unknown, inputs, cached, outputs = map(int, totals)
        output = outputs // max(requests - unknown, 1)
        shapes[tenant].append(Shape(model, inputs // requests, output, cached // requests, weight=requests))
    return shapes


def _requested_rate(tenant: Tenant, tokens: int) -> tuple[float, str]:
    limits = [tenant.requests_per_minute, tenant.tokens_per_minute and tenant.tokens_per_minute / tokens]
    if any(limits):
        rate, source = min(filter(None, limits)), "Its limits"
    elif tenant.requests_per_day:
        rate, source = tenant.requests_per_day / WORKING_MINUTES_A_DAY, "Its expected requests a day"
    else:
        rate, source = ASSUMED_PER_MINUTE, "An assumed rate"
    stated = tenant.typical_input_tokens and tenant.typical_output_tokens
    return rate, source if stated else f"{source}, with assumed lengths"


def _contexts(pool: Pool) -> dict[str, int]:
    served = [model for endpoint in pool.endpoints.all() for model in endpoint.engine.models]
    lengths = sorted(((model.max_model_len, model.name) for model in served if model.max_model_len), reverse=True)
    return {name: length for length, name in lengths}


def _fit(shape: Shape, context: int) -> Shape:
    room = int(context * USABLE_CONTEXT)
    output = max(min(shape.output_tokens, max(room - shape.input_tokens, room // 4)), 1)
    prompt = max(min(shape.input_tokens, room - output), 1)
    return Shape(shape.model, prompt, output, min(shape.cached_tokens, prompt - 1), shape.weight)
