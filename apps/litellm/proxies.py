"""A gateway's proxies: which of them can be managed, and which have the plug-in."""

from dataclasses import dataclass

import msgspec

from apps.common.errors import Unavailable
from apps.gateways.drivers import Driver
from apps.litellm import master_keys
from apps.litellm.client import Client, TimedOut
from apps.litellm.models import LiteLLM


class ProxyReport(msgspec.Struct, frozen=True):
    url: str
    litellm_version: str = ""
    problem: str = ""
    reachable: bool = False
    timed_out: bool = False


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


def survey(gateway: LiteLLM, *, patient: bool = False) -> Proxies:
    """Only the gateway's own job is `patient`, and waits again for a proxy that timed out.

    Otherwise its tenants' jobs would keep every worker waiting, and so hold up other gateways' tenants.
    """
    master_key = master_keys.read(gateway)
    earlier = msgspec.convert(gateway.proxy_reports, list[ProxyReport])
    silent = {report.url: report for report in earlier if report.timed_out and not patient}
    clients = [Client(url, master_key) for url in gateway.proxies]
    reports = [silent.get(client.url) or _ask(client, gateway) for client in clients]
    proxies = Proxies(reports, [client for client, report in zip(clients, reports, strict=True) if report.reachable])

    row = LiteLLM.objects.filter(pk=gateway.pk)
    if proxies.problems:
        # The error shows on the gateway's page, and makes the timer start that job.
        row.update(proxy_reports=msgspec.to_builtins(reports), comparison_error=proxies.problems)
    elif reports != earlier:
        row.update(proxy_reports=msgspec.to_builtins(reports))
    return proxies


def _ask(client: Client, gateway: LiteLLM) -> ProxyReport:
    version = None
    try:
        version = client.version()
        return ProxyReport(client.url, version, _plugin_problem(client, gateway), reachable=True)
    except TimedOut as error:
        return ProxyReport(client.url, problem=str(error), timed_out=True)
    except Unavailable as error:
        return ProxyReport(client.url, version or "", str(error), reachable=version is not None)


def _plugin_problem(client: Client, gateway: LiteLLM) -> str:
    name = gateway.name
    if (plugin := client.plugin()) is None:
        return (
            f"LiteLLM at {client.url} runs without the plug-in, so it adds no salts. "
            f"Install what `tenancy-admin litellm-setup {name} FOLDER` writes, and restart it."
        )
    if plugin.gateway != name:
        return f"The plug-in at {client.url} follows the gateway “{plugin.gateway}”. Set TENANCY_GATEWAY to {name}."
    if not any(lease.proxy == plugin.proxy for lease in Driver(gateway).replicas()):
        cause = plugin.problem.rstrip(".") or "Check its TENANCY_REDIS_URL"
        return f"The plug-in at {client.url} holds no lease. {cause}."
    return ""
