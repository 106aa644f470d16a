"""Finds settings of LiteLLM's that would let a caller reach an engine without passing any hook."""

import os
from collections.abc import Iterator

import litellm
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy import proxy_server
from litellm.proxy.pass_through_endpoints import pass_through_endpoints

from tenancy_gateway.litellm import addresses, bundle
from tenancy_gateway.snapshot import Snapshot


def first_problem(plugin: CustomLogger, snapshot: Snapshot) -> str:
    try:
        return next(_problems(plugin, snapshot), "")
    except (AttributeError, KeyError, TypeError) as error:
        return f"The plug-in cannot read the settings of this version of LiteLLM ({type(error).__name__})"


def _problems(plugin: CustomLogger, snapshot: Snapshot) -> Iterator[str]:
    if plugin not in litellm.callbacks:
        yield f"LiteLLM does not call the plug-in. Put {bundle.LOADER}.plugin in litellm_settings.callbacks"
    if not proxy_server.master_key:
        yield "LiteLLM has no master key, so it checks no caller's key. Set LITELLM_MASTER_KEY"

    router = proxy_server.llm_router
    deployments = {id(each): each["litellm_params"] for each in (router.model_list if router else ())}.values()
    if not any(each.get("api_base") == bundle.PLACEHOLDER for each in deployments):
        yield f"LiteLLM's model_list lacks {bundle.MODEL_PREFIX}*. Add the whole of the config fragment"
    if proxy_server.general_settings.get("allow_client_side_credentials"):
        yield "Callers can choose the address that LiteLLM calls. Remove allow_client_side_credentials"
    for each in deployments:
        settable = str(each.get("configurable_clientside_auth_params"))
        if any(f"'{name}'" in settable for name in ("api_base", "base_url", "user_config")):
            yield f"Callers can choose the address for {each['model']}. Remove configurable_clientside_auth_params"

    # It lists those from the database as well as those from the config file.
    for route in pass_through_endpoints._registered_pass_through_routes.values():
        if pool := addresses.pool_at(snapshot, route["passthrough_params"]["target"]):
            yield f"LiteLLM's pass-through route {route['path']} leads to the pool {pool}. Remove it"
    defaults = {name: value for name, value in os.environ.items() if name.endswith(("_API_BASE", "_BASE_URL"))}
    for name, value in (defaults | {"litellm_settings.api_base": litellm.api_base}).items():
        if _is_read_by_litellm(name) and (pool := addresses.pool_at(snapshot, value)):
            yield f"{name} gives LiteLLM a way to the pool {pool} that skips the plug-in. Unset or rename it"


def _is_read_by_litellm(name: str) -> bool:
    """A variable of the operator's own, which a deployment refers to by name, does no harm."""
    provider = name.lower().removesuffix("_api_base").removesuffix("_base_url")
    return name.startswith("litellm_") or provider in litellm.provider_list
