"""Where the portal and the tenants' endpoint listen, and the URLs by which people reach them."""

import ipaddress
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tenancy_admin.stack.host import LOOPBACK, address
from tenancy_gateway import environment
from tenancy_gateway.environment import SettingError

DEFAULT_PORT = 8000
SETTINGS = ("port", "listen", "tls_certificate", "tls_key", "portal_url", "gateway_url")


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path

    def check(self) -> None:
        try:
            # An empty password, so that an encrypted key fails here and does not prompt.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise SettingError(
                f"{self.certificate} and {self.key} must be a PEM certificate and its unencrypted key: {error}"
            ) from error


@dataclass(frozen=True)
class Exposure:
    listen: str
    port: int
    tls: Tls | None
    portal_url: str
    gateway_url: str

    @property
    def gateway_port(self) -> int:
        return self.port + 1

    @property
    def is_local(self) -> bool:
        return ipaddress.ip_address(self.listen).is_loopback

    @classmethod
    def unused(cls, portal_url: str = "", gateway_url: str = "") -> "Exposure":
        """For a command that starts only the stores. The next `up` writes the real addresses."""
        portal_url = portal_url or f"http://{address(LOOPBACK, DEFAULT_PORT)}"
        gateway_url = gateway_url or f"http://{address(LOOPBACK, DEFAULT_PORT + 1)}/v1"
        return cls(LOOPBACK, DEFAULT_PORT, None, portal_url, gateway_url)

    @classmethod
    def resolve(cls, **flags: str | None) -> "Exposure":
        """Each of SETTINGS comes from its flag, else from its variable."""
        given = {name: flags.get(name) or environment.read(name) or "" for name in SETTINGS}
        port = _port(given["port"])
        listen = _listen(given["listen"])
        tls = _tls(given["tls_certificate"], given["tls_key"])
        if not listen.is_loopback and not tls:
            raise SettingError(
                f"Listening on {listen} needs TLS, or keys would cross the network in the clear. "
                "Give --tls-certificate and --tls-key."
            )
        if listen.is_unspecified and not given["portal_url"]:
            raise SettingError(
                f"Listening on {listen} needs --portal-url, the address that people will type, "
                f"such as https://tenancy.example.com:{port}."
            )
        scheme = "https" if tls else "http"
        portal = given["portal_url"].rstrip("/") or f"{scheme}://{address(str(listen), port)}"
        _check_origin(portal, "--portal-url", tls)
        gateway = given["gateway_url"].rstrip("/").removesuffix("/v1")
        gateway = gateway or f"{scheme}://{address(urlsplit(portal).hostname or '', port + 1)}"
        _check_origin(gateway, "--gateway-url", tls)
        return cls(str(listen), port, tls, portal, f"{gateway}/v1")


def _port(text: str) -> int:
    if not text:
        return DEFAULT_PORT
    if not text.isdecimal() or not 1 <= int(text) <= 65534:
        raise SettingError(f"--port must be a number from 1 to 65534, not {text!r}.")
    return int(text)


def _listen(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        return ipaddress.ip_address(LOOPBACK if text in ("", "localhost") else text)
    except ValueError:
        raise SettingError(f"--listen must be an IP address with no port, not {text!r}.") from None


def _tls(certificate: str, key: str) -> Tls | None:
    if bool(certificate) != bool(key):
        raise SettingError("--tls-certificate and --tls-key go together: give both.")
    return Tls(Path(certificate).absolute(), Path(key).absolute()) if key else None


def _check_origin(url: str, flag: str, tls: Tls | None) -> None:
    if not re.fullmatch(r"https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f]*:[0-9A-Fa-f:]+\])(:\d{1,5})?", url):
        raise SettingError(f"{flag} must look like https://HOST or https://HOST:PORT, not {url!r}.")
    if tls and not url.startswith("https://"):
        raise SettingError(f"{flag} must start with https:// when a certificate is given.")
