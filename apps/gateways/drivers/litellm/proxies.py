"""A gateway's proxies: which of them can be managed, and which have the plug-in."""

from dataclasses import dataclass

from msgspec import Struct

from apps.common.errors import Unavailable
from apps.gateways.drivers.builtin import BuiltinDriver
from apps.gateways.drivers.litellm import master_keys
from apps.gateways.drivers.litellm.client import Client
from apps.gateways.models import LiteLLM


class ProxyReport(Struct, frozen=True):
    url: str
    litellm_version: str = ""
    problem: str = ""


@dataclass(frozen=True)
class Proxies:
    reports: list[ProxyReport]
    # Those that answer, with or without the plug-in.
    reachable: list[Client]

    @property
    def problems(self) -> str:
        return " ".join(report.problem for report in self.reports if report.problem)

    @property
    def any(self) -> Client:
        """They share one database, so one will do for reading and for most writing."""
        if not self.reachable:
            raise Unavailable(self.problems)
        return self.reachable[0]

    def require_sound(self) -> None:
        if self.problems:
            raise Unavailable(self.problems)


def survey(gateway: LiteLLM) -> Proxies:
    master_key = master_keys.read(gateway)
    reports, reachable = [], []
    for url in gateway.proxies:
        client, version = Client(url, master_key), ""
        try:
            version = client.version()
            reachable.append(client)
            problem = _plugin_problem(client, gateway.name)
        except Unavailable as error:
            problem = str(error)
        reports.append(ProxyReport(url, version, problem))
    return Proxies(reports, reachable)


def _plugin_problem(client: Client, name: str) -> str:
    if (plugin := client.plugin()) is None:
        return (
            f"LiteLLM at {client.url} runs without the plug-in, so it adds no salts. "
            f"Install what `tenancy-admin litellm-setup {name} FOLDER` writes, and restart it."
        )
    if plugin.gateway != name:
        return f"The plug-in at {client.url} follows the gateway “{plugin.gateway}”. Set TENANCY_GATEWAY to {name}."
    if not any(lease.proxy == plugin.proxy for lease in BuiltinDriver(name).replicas()):
        cause = plugin.problem.rstrip(".") or "Check its TENANCY_REDIS_URL"
        return f"The plug-in at {client.url} holds no lease. {cause}."
    return ""
