"""Hands a request back to nginx when this replica cannot serve it and another might.

nginx cannot simply retry a 503, since most are logged, and some follow work by an engine. So it names, in a
header, where to send a request that has left no trace. On its last try it names nothing, and gets the 503.
"""

from aiohttp import web

from tenancy_gateway.refusal import Refusal

FALLBACK_HEADER = "X-Tenancy-Fallback"
_LOCATIONS = ("@each_replica", "@last_try")
_FAULTS_OF_ONE_REPLICA = ("not_serving", "salt_unavailable", "engine_key_unavailable", "log_unwritable")
# Of the statuses on which nginx can try its next server, the only one that the gateway has no other use for.
_STATUS = 504


def applies(request: web.BaseRequest, refusal: Refusal) -> bool:
    return refusal.code in _FAULTS_OF_ONE_REPLICA and request.headers.get(FALLBACK_HEADER) in _LOCATIONS


def hand_back(request: web.BaseRequest) -> web.Response:
    return web.Response(status=_STATUS, headers={"X-Accel-Redirect": request.headers[FALLBACK_HEADER]})
