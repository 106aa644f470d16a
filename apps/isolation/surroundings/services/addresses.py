import re
from collections.abc import Sequence
from ipaddress import ip_address

from django.core.exceptions import ValidationError

from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import Pool
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.isolation.surroundings.models import InterNodeAddress

MAX_ADDRESSES = 64
_ADDRESS = re.compile(r"(?P<host>\[[\da-f:.]+\]|([\w-]{1,63}\.)*[\w-]{1,63}):(?P<port>\d{1,5})", re.ASCII)


@serial()
def set_addresses(actor: Actor, pool: Pool, addresses: Sequence[str]) -> list[str]:
    require(actor, Permission.MANAGE_POOLS)
    if len(addresses) > MAX_ADDRESSES:
        raise ValidationError({"addresses": f"Give at most {MAX_ADDRESSES} addresses."})
    wanted = sorted(set(map(_normalise, addresses)))
    before = sorted(pool.inter_node_addresses.values_list("address", flat=True))
    if wanted != before:
        pool.inter_node_addresses.all().delete()
        InterNodeAddress.objects.bulk_create(InterNodeAddress(pool=pool, address=address) for address in wanted)
        record(actor, Action.ADDRESSES_SET, pool, changes={"addresses": [before, wanted]})
    return wanted


def _normalise(text: str) -> str:
    def refusal(fault: str) -> ValidationError:
        return ValidationError({"addresses": f"“{text[:80]}” {fault}."})

    match = _ADDRESS.fullmatch(text.strip().lower())
    if not match or not 0 < int(match["port"]) < 2**16 or len(match["host"]) > 253:
        raise refusal("is not a host and a port from 1 to 65535, such as 10.0.8.2:29500 or [fd00::2]:29500")
    host = match["host"]
    # A mistyped IP address would be closed to everyone, and pass.
    if re.fullmatch(r"[\d.]+|\[.*\]", host):
        try:
            ip = ip_address(host.strip("[]"))
        except ValueError:
            raise refusal("is not a valid IP address") from None
        if ip.is_unspecified or ip.is_multicast:
            raise refusal("names no one host. Give the node's own address")
        host = f"[{ip}]" if ip.version == 6 else str(ip)
    return f"{host}:{int(match['port'])}"
