"""Django's sessions, stored under a digest of their cookie, so that reading the database signs nobody in."""

from typing import Any

from django.contrib.sessions.backends import db
from django.contrib.sessions.base_session import AbstractBaseSession
from django.utils import timezone

from apps.accounts.secrets import digest


def _stored(session_key: str) -> str:
    # As much as Django's column holds.
    return digest(session_key)[:40]


class SessionStore(db.SessionStore):
    def _get_session_from_db(self) -> AbstractBaseSession | None:
        found = self.model.objects.filter(pk=_stored(self.session_key or ""), expire_date__gt=timezone.now()).first()
        if found is None:
            self._session_key = None
        return found

    def create_model_instance(self, data: dict[str, Any]) -> AbstractBaseSession:
        session = super().create_model_instance(data)
        session.session_key = _stored(session.session_key)
        return session

    def exists(self, session_key: str) -> bool:
        return super().exists(_stored(session_key or ""))

    def delete(self, session_key: str | None = None) -> None:
        if session_key := session_key or self.session_key:
            super().delete(_stored(session_key))
