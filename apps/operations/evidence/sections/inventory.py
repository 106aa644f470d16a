from apps.catalog.models import Accelerator, Pool, ServedModel
from apps.operations.evidence.exhibits import Section, Table
from apps.operations.periods import Period
from apps.tenants.models import Tenant


def section(period: Period) -> Section:
    models = {
        "name": "Model",
        "revision": "Revision",
        "licence": "Licence",
        "cleared_for__name": "Cleared up to",
        "retires_on": "Retires",
    }
    accelerators = {"name": "Name", "node": "Node", "gpu_model": "GPU", "count": "Count", "mig_profile": "MIG profile"}
    return Section(
        "Inventory",
        ["As it stood when the pack was built. The audit trail has each change to it."],
        [
            _tenants(period),
            _pools(period),
            Table.of("inventory/models.csv", "Models", ServedModel.objects.all(), models),
            Table.of("inventory/accelerators.csv", "Accelerators", Accelerator.objects.all(), accelerators),
        ],
    )


def _tenants(period: Period) -> Table:
    tenants = Tenant.objects.with_shown_state().filter(created_at__lt=period.end).select_related("data_class")
    return Table(
        "inventory/tenants.csv",
        "Tenants created by the period's end",
        ["Tenant", "Name", "Kind", "State", "Class", "Cache scope", "Approved by", "Reason for its isolation"],
        (
            (
                *(each.slug, each.name, each.get_kind_display(), each.shown_state, each.data_class),
                *(each.get_cache_mode_display(), list(each.approvers.all()), each.isolation_reason),
            )
            for each in tenants.prefetch_related("approvers")
        ),
    )


def _pools(period: Period) -> Table:
    pools = Pool.objects.filter(created_at__lt=period.end).with_engines().prefetch_related("accelerators")
    return Table(
        "inventory/pools.csv",
        "Pools registered by the period's end",
        ["Pool", "Boundary", "TEE", "Gateway", "Endpoints", "Models", "Accelerators", "Preflight findings", "Retired"],
        (
            (
                *(pool.slug, pool.get_boundary_display(), pool.tee),
                "Built-in" if pool.gateway.is_builtin else pool.gateway_id,
                [f"{endpoint.url} (vLLM {endpoint.engine.version})" for endpoint in pool.endpoints.all()],
                *(list(pool.served_models.all()), list(pool.accelerators.all())),
                list(dict.fromkeys(finding.message for finding in pool.findings)),
                pool.retired_at,
            )
            for pool in pools
        ),
    )
