"""Finds settings of LiteLLM's that would let a caller reach an engine without passing any hook."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from tenancy_gateway.litellm import addresses, bundle
from tenancy_gateway.snapshot import Snapshot


class Setup(Struct, frozen=True):
    """What LiteLLM runs with now, from its config file, its database and its environment."""

    calls_plugin: bool
    has_master_key: bool
    callers_choose_address: bool
    # Each one's `litellm_params`.
    deployments: list[dict[str, Any]]
    # Path to target.
    pass_through: dict[str, str]
    # Where a provider's calls go when nothing names an address, by the setting's name.
    default_addresses: dict[str, str | None]


class Finding(Struct, frozen=True):
    # The first thing to mend, or empty if all is well.
    problem: str = ""
    # The front refuses any path that starts with one of these.
    closed_paths: tuple[str, ...] = ()


def examine(setup: Setup, snapshot: Snapshot) -> Finding:
    ways_in = dict(_ways_in(setup, snapshot))
    problems = [*_problems(setup), *ways_in.values()]
    return Finding(problems[0], tuple(ways_in)) if problems else Finding()


def _problems(setup: Setup) -> Iterator[str]:
    if not setup.calls_plugin:
        yield f"LiteLLM does not call the plug-in. Put {bundle.LOADER}.plugin in litellm_settings.callbacks"
    if not setup.has_master_key:
        yield "LiteLLM has no master key, so it checks no caller's key. Set LITELLM_MASTER_KEY"
    if not any(each.get("api_base") == bundle.PLACEHOLDER for each in setup.deployments):
        yield f"LiteLLM's model_list lacks {bundle.MODEL_PREFIX}*. Add the whole of the config fragment"
    # An engine has more names than we can recognise.
    if setup.callers_choose_address:
        yield "Callers can choose the address that LiteLLM calls. Remove allow_client_side_credentials"
    for each in setup.deployments:
        settable = str(each.get("configurable_clientside_auth_params"))
        if any(name in settable for name in ("api_base", "base_url", "user_config")):
            yield f"Callers can choose the address for {each['model']}. Remove configurable_clientside_auth_params"


def _ways_in(setup: Setup, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """The start of each path that LiteLLM would forward to a pool as it is, and what to say about it."""
    for path, target in setup.pass_through.items():
        if pool := addresses.pool_at(snapshot, target, or_below=True):
            yield path, f"LiteLLM's pass-through route {path} leads to the pool {pool}. Remove it"
    for name, address in setup.default_addresses.items():
        if pool := addresses.pool_at(snapshot, address, or_below=True):
            # As in /vllm/ and /openai_passthrough/, which take their address from the provider's variable.
            path = "/" + name.lower().removesuffix("_api_base").removesuffix("_base_url")
            yield path, f"{name} gives LiteLLM a way to the pool {pool} that skips the plug-in. Unset or rename it"
