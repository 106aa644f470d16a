"""Reads secrets from Vault with the gateway's AppRole. Its calls block, so run them in a thread."""

import hashlib
import time

import requests
from hvac import exceptions

from tenancy_gateway import environment
from tenancy_gateway.servers import VaultServer

# Vault locks a role, for every replica, after five failed logins with less than 15 minutes between them.
FIRST_RETRY_SECONDS = 5
LATER_RETRY_SECONDS = 16 * 60


class VaultProblem(Exception):
    """Vault as a whole cannot be used. The message is for an operator and holds no secret."""


class SecretProblem(Exception):
    """One secret cannot be had, though others may."""


def fingerprint(role_id: str, secret_id: str) -> str:
    """Names a credential in a lease without giving it away."""
    return hashlib.sha256(f"{role_id}:{secret_id}".encode()).hexdigest()[:12]


def credential() -> tuple[str, str]:
    return environment.require("vault_role_id"), environment.require("vault_secret_id")


class Vault:
    def __init__(self, server: VaultServer) -> None:
        self._client = server.client()
        self._mount = server.mount
        self._refused = ""
        self._retry_at = 0.0
        # The fingerprint of the credential behind the current token.
        self.role = ""

    def follow_credential(self) -> None:
        """Logs in if the credential is new. If Vault refuses it, the token of the old one stays in use."""
        if fingerprint(*self._credential()) != self.role:
            self._log_in()

    def read(self, path: str, version: int, field: str) -> str:
        try:
            try:
                data = self._read(path, version)
            except exceptions.Forbidden:
                self._log_in()
                data = self._read(path, version)
        except exceptions.InvalidPath:
            raise SecretProblem(f"Vault has no version {version} of {path}") from None
        except exceptions.Forbidden:
            raise VaultProblem(f"Vault's policy does not let the gateway read {path}") from None
        except (exceptions.VaultError, requests.RequestException) as error:
            raise _problem(error) from None
        value = data.get(field)
        if not isinstance(value, str) or not value:
            raise SecretProblem(f"Version {version} of {path} has no {field}")
        return value

    def _read(self, path: str, version: int) -> dict[str, object]:
        reply = self._client.secrets.kv.v2.read_secret_version(
            path, version=version, mount_point=self._mount, raise_on_deleted_version=True
        )
        return reply["data"]["data"]

    def _log_in(self) -> None:
        role_id, secret_id = self._credential()
        role = fingerprint(role_id, secret_id)
        refusal = VaultProblem(f"Vault refused the gateway's credential {role}")
        if role == self._refused and time.monotonic() < self._retry_at:
            raise refusal
        try:
            self._client.auth.approle.login(role_id, secret_id)
        except (exceptions.InvalidRequest, exceptions.Forbidden):
            wait = LATER_RETRY_SECONDS if role == self._refused else FIRST_RETRY_SECONDS
            self._refused, self._retry_at = role, time.monotonic() + wait
            raise refusal from None
        except (exceptions.VaultError, requests.RequestException) as error:
            raise _problem(error) from None
        self.role, self._refused = role, ""

    def _credential(self) -> tuple[str, str]:
        try:
            return credential()
        except environment.SettingError as error:
            raise VaultProblem(str(error)) from None


def _problem(error: Exception) -> VaultProblem:
    if isinstance(error, exceptions.VaultDown):
        return VaultProblem("Vault is sealed")
    if isinstance(error, requests.exceptions.SSLError):
        return VaultProblem("Vault's certificate is not trusted")
    if isinstance(error, requests.RequestException):
        return VaultProblem("Vault cannot be reached")
    return VaultProblem(f"Vault answered with an error ({type(error).__name__})")
