"""Reads what the plug-in must know from the running LiteLLM. None of it is a public interface of LiteLLM's."""

import os
from typing import Any

import litellm
from litellm.litellm_core_utils.credential_accessor import CredentialAccessor
from litellm.proxy import proxy_server
from litellm.proxy.pass_through_endpoints import pass_through_endpoints

from tenancy_gateway.litellm import bundle, safety
from tenancy_gateway.litellm.safety import Deployment
from tenancy_gateway.snapshot import Snapshot


def master_key() -> str | None:
    return proxy_server.master_key


def address(options: dict[str, Any]) -> object:
    """Where an attempt with these options would go."""
    options = _with_credential(options)
    if named := options.get("base_url") or options.get("api_base"):
        return named
    if provider := safety.self_hosting_provider(options).upper():
        return litellm.api_base or os.getenv(f"{provider}_BASE_URL") or os.getenv(f"{provider}_API_BASE")
    return None


def deployments() -> list[Deployment]:
    """LiteLLM's own that could lead to vLLM, each with the key that it would send."""
    router, found = proxy_server.llm_router, []
    for each in router.model_list if router else ():
        options = _with_credential(each["litellm_params"])
        if (provider := safety.self_hosting_provider(options)) and address(options) != bundle.PLACEHOLDER:
            key = options.get("api_key") or litellm.api_key or os.getenv(f"{provider.upper()}_API_KEY", "")
            found.append(Deployment(each["model_name"], address(options), key))
    return found


def _with_credential(options: dict[str, Any]) -> dict[str, Any]:
    # LiteLLM fills in a named credential only after the hook.
    name = options.get("litellm_credential_name")
    return (CredentialAccessor.get_credential_values(name) if name else {}) | options


def examine(plugin: object, snapshot: Snapshot) -> safety.UnsafeSetting:
    try:
        return safety.examine(_setup(plugin), snapshot)
    except (AttributeError, KeyError, TypeError) as error:
        return safety.UnsafeSetting(f"The plug-in cannot read this LiteLLM version's settings ({type(error).__name__})")


def _setup(plugin: object) -> safety.LiteLLMSetup:
    router = proxy_server.llm_router
    routes = pass_through_endpoints._registered_pass_through_routes.values()
    defaults = {name: value for name, value in os.environ.items() if _is_a_providers_address(name)}
    return safety.LiteLLMSetup(
        calls_plugin=plugin in litellm.callbacks,
        has_master_key=bool(master_key()),
        callers_choose_address=bool(proxy_server.general_settings.get("allow_client_side_credentials")),
        deployments=[each["litellm_params"] for each in (router.model_list if router else ())],
        pass_through={route["path"]: route["passthrough_params"]["target"] for route in routes},
        default_addresses={**defaults, "litellm_settings.api_base": litellm.api_base},
    )


def _is_a_providers_address(name: str) -> bool:
    """A variable of the operator's own, which a deployment refers to by name, does no harm."""
    return name.endswith(("_API_BASE", "_BASE_URL")) and name[: -len("_API_BASE")].lower() in litellm.provider_list
