from datetime import timedelta

from django.utils import timezone

from apps.accounts.models import ApiToken, User
from apps.accounts.secrets import digest, new_secret
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial


@serial()
def create_token(user: User, *, name: str, days: int = 90, read_only: bool = False) -> tuple[ApiToken, str]:
    """Returns the token's row and its text, which is stored nowhere."""
    secret = new_secret("tat_")
    token = ApiToken(
        user=user,
        name=name,
        digest=digest(secret),
        read_only=read_only,
        expires_at=timezone.now() + timedelta(days=days),
    )
    token.full_clean()
    token.save()
    record(user, Action.TOKEN_CREATED, token, read_only=read_only, expires_at=token.expires_at)
    return token, secret
