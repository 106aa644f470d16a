"""How the portal and the gateway reach the servers that they share, and which ways of doing so are refused."""

from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Self
from urllib.parse import SplitResult, urlsplit

import hvac
from redis import ConnectionPool, RedisError
from redis.connection import parse_url

from tenancy_gateway import environment
from tenancy_gateway.environment import PREFIX, SettingError

DEFAULT_MOUNT = "tenancy"
VAULT_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class VaultServer:
    url: str
    mount: str = DEFAULT_MOUNT
    namespace: str = ""
    # A file of authorities to trust in place of the public ones.
    ca_certificate: str = ""

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            environment.require("vault_url"),
            environment.read("vault_mount") or DEFAULT_MOUNT,
            environment.read("vault_namespace") or "",
            environment.read("vault_ca_certificate") or "",
        )

    def check(self, *, trusted_network: bool) -> None:
        url = web_url("VAULT_URL", self.url)
        if url.scheme == "http" and not trusted_network:
            refuse_in_the_clear("VAULT_URL", url.hostname, "Use https://")
        if self.ca_certificate and not Path(self.ca_certificate).is_file():
            raise SettingError(f"{PREFIX}VAULT_CA_CERTIFICATE names {self.ca_certificate}, which is not a file.")

    def client(self) -> hvac.Client:
        # An empty token keeps hvac from picking up someone's own from the environment.
        return hvac.Client(
            self.url,
            token="",
            namespace=self.namespace or None,
            verify=self.ca_certificate or True,
            timeout=VAULT_TIMEOUT_SECONDS,
        )


def web_url(name: str, text: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    raise SettingError(f"{PREFIX}{name} must start with http:// or https://, and be a valid URL.")


def check_redis(url: str, *, trusted_network: bool) -> None:
    try:
        options = parse_url(url)
    except ValueError:
        message = f"{PREFIX}REDIS_URL must start with redis://, rediss:// or unix://, and be a valid URL."
        raise SettingError(message) from None
    verified = url.startswith("rediss://") and options.get("ssl_cert_reqs", "required") == "required"
    if not verified and not trusted_network:
        refuse_in_the_clear("REDIS_URL", options.get("host", ""), "Use rediss://, with its certificate checked")
    _check_redis_options(url)


def _check_redis_options(url: str) -> None:
    try:
        pool = ConnectionPool.from_url(url)
        # It does not connect yet.
        pool.connection_class(**pool.connection_kwargs)
    except (TypeError, ValueError, RedisError):
        # Without the option's name, which may be the end of a password.
        raise SettingError(
            f"{PREFIX}REDIS_URL has an unknown or wrong option after its `?`. "
            "A private authority goes in ssl_ca_certs, with rediss://."
        ) from None


def refuse_in_the_clear(name: str, host: str | None, remedy: str) -> None:
    """An empty host is a socket on this machine."""
    if host and not is_loopback(host):
        raise SettingError(
            f"{PREFIX}{name} would send secrets to {host} unprotected. {remedy}. "
            f"If nobody else can join the network between the services, set {PREFIX}TRUSTED_NETWORK=true."
        )


def is_loopback(host: str | None) -> bool:
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"
