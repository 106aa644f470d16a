"""How a row differs from the tenant or request that it names."""

from collections.abc import Container, Iterator

from apps.approvals.importing.names import Known, name_key
from apps.approvals.importing.plans import Line
from apps.approvals.importing.reading.headers import Field
from apps.tenants.models import Tenant


def differences(line: Line, owners: list[str], known: Known, given: Container[Field]) -> Iterator[tuple[Field, str]]:
    """Each field that differs, with what the portal has. A column that the file lacks says nothing."""
    source = known if isinstance(known, Tenant) else known.current
    if isinstance(known, Tenant):
        has_owners = {user.email for user in known.owners}
        has_models = {grant.model.name for grant in known.grants.all() if not grant.ended_at}
    else:
        has_owners = {known.owner.email}
        has_models = {model.name for model in known.current.served_models.all()}
        # A request has room for one.
        owners = owners[:1]
    comparisons = {
        Field.TENANT: (name_key(line.name) == name_key(source.name), source.name),
        Field.OWNER: (has_owners.issuperset(owners), ", ".join(sorted(has_owners))),
        Field.DATA_CLASS: (line.data_class == source.data_class, source.data_class),
        Field.MODELS: (set(line.model_names) == has_models, ", ".join(sorted(has_models))),
        Field.BUDGET: (line.monthly_budget == source.monthly_budget, source.monthly_budget),
        Field.KIND: (line.kind == source.kind, source.get_kind_display()),
        Field.COST_CENTRE: (line.cost_centre == source.cost_centre, source.cost_centre),
    }
    return ((which, str(has or "none")) for which, (same, has) in comparisons.items() if which in given and not same)
