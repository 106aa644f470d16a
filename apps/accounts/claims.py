"""Reads what an identity provider said about someone. It does no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError


@dataclass(frozen=True)
class Claims:
    issuer: str
    subject: str
    email: str
    email_verified: bool
    name: str
    groups: tuple[str, ...]
    # The provider says that there are groups, and has not sent them.
    groups_withheld: bool
    received: Mapping[str, Any]


def read_claims(id_token: Mapping[str, Any], userinfo: Mapping[str, Any]) -> Claims:
    """Providers differ in which of the two carries what, so both are read."""
    if not (subject := _text(id_token.get("sub"))):
        raise ValidationError("The identity provider sent no ID token that names a subject.")
    if _text(id_token.get("iss")).rstrip("/") != settings.OIDC_ISSUER:
        raise ValidationError(
            f"The ID token is from {id_token.get('iss')}, and TENANCY_OIDC_ISSUER is {settings.OIDC_ISSUER}."
        )
    if userinfo and userinfo.get("sub") != subject:
        raise ValidationError("The identity provider's ID token and user info name different people.")

    received = {**id_token, **userinfo}
    email = _text(received.get("email")).strip().lower()
    return Claims(
        issuer=settings.OIDC_ISSUER,
        subject=subject,
        email=email,
        email_verified=bool(email) and _is_verified(email, id_token, userinfo),
        name=_text(received.get("name"))[:150],
        groups=_groups(received, settings.OIDC_GROUPS_CLAIM),
        groups_withheld=_is_withheld(received, settings.OIDC_GROUPS_CLAIM),
        received=received,
    )


def _text(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else ""


def _is_verified(email: str, *sources: Mapping[str, Any]) -> bool:
    """A source vouches only for the address that it gives itself. Some send the answer as a string."""
    answers = [
        str(source[claim]).lower() in ("true", "1")
        for source in sources
        # Entra ID sends the second: the owner of the address's domain is verified.
        for claim in ("email_verified", "xms_edov")
        if claim in source and _text(source.get("email")).strip().lower() == email
    ]
    return all(answers) if answers else settings.OIDC_TRUST_EMAIL


def _groups(received: Mapping[str, Any], claim: str) -> tuple[str, ...]:
    """The claim's name may hold dots, as a URL does, or be a path, as `realm_access.roles` is."""
    value: Any = received
    for key in [claim] if claim in received else claim.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    names = value if isinstance(value, list) else [value]
    return tuple(sorted({name for name in names if _text(name)}))


def _is_withheld(received: Mapping[str, Any], claim: str) -> bool:
    """Past 200 groups, Entra ID sends one of these two markers in their place."""
    elsewhere = received.get("_claim_names")
    named = isinstance(elsewhere, Mapping) and claim in elsewhere
    return claim not in received and (named or (claim == "groups" and bool(received.get("hasgroups"))))
