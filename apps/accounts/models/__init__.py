from apps.accounts.models.links import AccountLink, LinkPurpose, SetupLink
from apps.accounts.models.people import PersonState, User
from apps.accounts.models.sign_in import GroupRole, Identity, SignInPolicy
from apps.accounts.models.tokens import ApiToken, TokenState

__all__ = [
    "AccountLink",
    "ApiToken",
    "GroupRole",
    "Identity",
    "LinkPurpose",
    "PersonState",
    "SetupLink",
    "SignInPolicy",
    "TokenState",
    "User",
]
