from apps.tenants.models.budgets import TopUp
from apps.tenants.models.cost_centres import CostCentres, FormerCostCentre
from apps.tenants.models.grants import Grant, GrantState, Suspension
from apps.tenants.models.policy import PolicyException, Separation, SeparationKind
from apps.tenants.models.sharing import GroupState, Sharer, SharingGroup
from apps.tenants.models.tenants import (
    Departure,
    MemberGroup,
    MemberRole,
    Membership,
    ShownState,
    Tenant,
    TenantState,
    conflict_of_interest,
)
from apps.tenants.models.terms import (
    LIMIT_FIELDS,
    PROFILE_FIELDS,
    TERM_FIELDS,
    CacheMode,
    Limited,
    Profile,
    TenantKind,
    Terms,
    in_words,
)

__all__ = [
    "LIMIT_FIELDS",
    "PROFILE_FIELDS",
    "TERM_FIELDS",
    "CacheMode",
    "CostCentres",
    "Departure",
    "FormerCostCentre",
    "Grant",
    "GrantState",
    "GroupState",
    "Limited",
    "MemberGroup",
    "MemberRole",
    "Membership",
    "PolicyException",
    "Profile",
    "Separation",
    "SeparationKind",
    "Sharer",
    "SharingGroup",
    "ShownState",
    "Suspension",
    "Tenant",
    "TenantKind",
    "TenantState",
    "Terms",
    "TopUp",
    "conflict_of_interest",
    "in_words",
]
