"""Settings that would work, and should not be used."""

from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tenancy_admin.settings.connections import database
from tenancy_gateway.environment import PREFIX, SettingError
from tenancy_gateway.servers import check_redis, is_loopback, refuse_in_the_clear, web_url

if TYPE_CHECKING:
    from tenancy_admin.config import Config

# As Django's `check --deploy` counts.
SHORTEST_SECRET_KEY = 50
FEWEST_SECRET_CHARACTERS = 5


def refuse_unsafe(config: "Config") -> None:
    if len(config.secret_key) < SHORTEST_SECRET_KEY or len(set(config.secret_key)) < FEWEST_SECRET_CHARACTERS:
        raise SettingError(
            f"{PREFIX}SECRET_KEY must be {SHORTEST_SECRET_KEY} or more random characters. "
            "`openssl rand -hex 32` makes one."
        )
    for name in ("portal_url", "gateway_url"):
        url = urlsplit(getattr(config, name))
        if url.scheme != "https" and not is_loopback(url.hostname):
            raise SettingError(
                f"{PREFIX}{name.upper()} must start with https:// unless it is on loopback, "
                "or passwords and keys would cross the network in the clear."
            )
    config.vault.check(trusted_network=config.trusted_network)
    check_redis(config.redis_url, trusted_network=config.trusted_network)
    _check_database(config)
    _check_forwarding(config)
    networks(config.monitoring_networks)


def networks(text: str) -> list[IPv4Network | IPv6Network]:
    try:
        found = [ip_network(part) for part in text.replace(",", " ").split()]
    except ValueError as error:
        raise SettingError(f"{PREFIX}MONITORING_NETWORKS must list networks such as 10.0.5.0/24: {error}.") from None
    if any(network.prefixlen == 0 for network in found):
        raise SettingError(f"{PREFIX}MONITORING_NETWORKS would let every tenant read the metrics. Name fewer hosts.")
    return found


def _check_database(config: "Config") -> None:
    found = database(config.database_url)
    if found["OPTIONS"].get("sslmode") not in ("require", "verify-ca", "verify-full") and not config.trusted_network:
        for host in found["HOST"].split(","):
            if not host.startswith("/"):
                refuse_in_the_clear("DATABASE_URL", host, "Add ?sslmode=verify-full")


def _check_forwarding(config: "Config") -> None:
    for name in ("forward_audit_url", "forward_requests_url"):
        if text := getattr(config, name):
            url = web_url(name.upper(), text)
            if url.scheme == "http" and not config.trusted_network:
                refuse_in_the_clear(name.upper(), url.hostname, "Use https://")
