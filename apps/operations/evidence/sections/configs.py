from typing import Any
from urllib.parse import urlsplit

import msgspec
from django.conf import settings

from apps.catalog.models import Gateway
from apps.gateways.drivers import driver_for
from apps.gateways.selectors import gateways_in_use
from apps.gateways.snapshots import wanted_snapshot
from apps.operations.evidence.exhibits import Document, Section, Table
from apps.operations.periods import Period
from tenancy_admin.stack import nginx_conf
from tenancy_gateway import routes


def section(period: Period) -> Section:
    names = gateways_in_use()
    gateways = {
        "name": "Gateway",
        "wanted_version": "Version wanted",
        "published_version": "Version published",
        "reconciled_at": "Last compared",
    }
    allowed = ((method, path, routes.SALTED_FROM.get(path)) for method, path in routes.ALLOWED)
    return Section(
        "Configs",
        [
            "What each gateway was to serve when the pack was built. Each check run records the config that it "
            "measured, and the audit trail has each time that a config was read back or repaired.",
            "Tenants can call only the routes on the allowlist, matched by exact method and path. On a shared pool, "
            "a route that runs a model is open only if the engine's version honours the salt on it.",
        ],
        [
            Table("configs/allowlist.csv", "The allowlist", ["Method", "Path", "Salted from vLLM"], allowed),
            Table.of("configs/gateways.csv", "Gateways", Gateway.objects.filter(name__in=names), gateways),
        ],
        [
            _nginx(),
            *(Document.json(f"configs/{name}/config.json", f"The config of {name}", _config(name)) for name in names),
            *(
                Document(f"configs/{gateway}/{file.name}", file.title, [file.content])
                for gateway in Gateway.objects.all()
                for file in driver_for(gateway).generated_files()
            ),
        ],
    )


def _config(gateway: str) -> dict[str, Any]:
    """A gateway knows keys by their digests. Those stay out, as do probe keys, whose ids are made from them."""
    snapshot = wanted_snapshot(gateway)
    return msgspec.to_builtins(
        {
            "gateway": gateway,
            "pools": snapshot.pools,
            "tenants": snapshot.tenants,
            "keys": sorted((key for key in snapshot.keys.values() if not key.probe), key=lambda key: key.id),
            "observe_only": snapshot.observe_only,
            "unadopted_salt": snapshot.unadopted_salt,
        }
    )


def _nginx() -> Document:
    """Generated again, since the file in use is on another host. Only that host knows its addresses."""
    layout = nginx_conf.Layout(
        portal_listen="PORTAL_ADDRESS",
        gateway_listen="TENANTS_ADDRESS",
        internal_listen="CHECKS_ADDRESS",
        portals=["EACH_PORTAL"],
        gateways=["EACH_GATEWAY"],
        scheme=urlsplit(settings.PORTAL_URL).scheme,
        monitors=[str(network) for network in settings.MONITORING_NETWORKS],
    )
    title = "The built-in nginx as this release generates it, with names for addresses and without its certificate"
    return Document("configs/nginx.conf", title, [nginx_conf.render(layout).encode()])
