"""A tenant's model list: its current grants, and whatever else LiteLLM lets its key use."""

import orjson

from tenancy_gateway.litellm import asgi
from tenancy_gateway.litellm.calls import TenantCall
from tenancy_gateway.litellm.reply import Reply
from tenancy_gateway.server.proxy import model_list


class Listing:
    """Stands in for `send`. LiteLLM lists only the names that it has deployments for, and ours have none."""

    def __init__(self, call: TenantCall, reply: Reply) -> None:
        self._call = call
        self._reply = reply
        self._is_listing = False
        self._body = b""

    async def send(self, message: asgi.Message) -> None:
        if message["type"] == "http.response.start":
            self._is_listing = message["status"] == 200
        if not self._is_listing:
            await self._reply.send(message)
        elif message["type"] == "http.response.body":
            self._body += message.get("body", b"")
            if not message.get("more_body"):
                await asgi.send_json(self._reply.send, 200, self._merged(), {})

    def _merged(self) -> bytes:
        call = self._call
        theirs = {entry["id"]: entry for entry in orjson.loads(self._body)["data"]}
        others = () if call.caller.key.probe else theirs.keys() - call.caller.tenant.grants.keys()
        document = orjson.loads(model_list(sorted({*call.models(), *others})))
        document["data"] = [entry | theirs.get(entry["id"], {}) for entry in document["data"]]
        return orjson.dumps(document)
