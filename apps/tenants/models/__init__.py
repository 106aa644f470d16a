from apps.tenants.models.grants import Grant, GrantState, Suspension
from apps.tenants.models.separations import Separation, SeparationKind
from apps.tenants.models.tenants import MemberRole, Membership, Tenant, TenantState
from apps.tenants.models.terms import CacheMode, Profile, TenantKind, Terms

__all__ = [
    "CacheMode",
    "Grant",
    "GrantState",
    "MemberRole",
    "Membership",
    "Profile",
    "Separation",
    "SeparationKind",
    "Suspension",
    "Tenant",
    "TenantKind",
    "TenantState",
    "Terms",
]
