"""The API, as a script would use it while the servers behind it come and go."""

from typing import Any

import requests

from benchmarks.soak.waiting import SoakError, until
from tests.gateway.rig import local_session


class Person:
    def __init__(self, portal_url: str, token: str) -> None:
        self._url = f"{portal_url}/api/v1/"
        self._headers = {"Authorization": f"Bearer {token}"}

    def get(self, path: str) -> Any:
        return until(f"{path} can be read", lambda: self.attempt("GET", path)).json()

    def post(self, path: str, **body: Any) -> Any:
        """For a write that does no harm if it happens twice."""
        return until(f"{path} takes a write", lambda: self.attempt("POST", path, body)).json()

    def attempt(
        self, method: str, path: str, body: dict[str, Any] | None = None, *, may_refuse: bool = False
    ) -> requests.Response | None:
        """None if it is unknown whether the request had its effect."""
        try:
            with local_session() as session:
                reply = session.request(method, self._url + path, json=body, headers=self._headers, timeout=60)
        except requests.RequestException:
            return None
        if reply.ok:
            return reply
        if reply.status_code >= 500 or (may_refuse and reply.status_code == 400):
            return None
        raise SoakError(f"{method} {path} was refused with {reply.status_code}: {reply.text[:500]}")
