"""A LiteLLM that was in use before the plug-in came, with everything switched on that could undo a salt."""

import shutil
from pathlib import Path

from tests.gateway.rig import MODEL

# An engine that LiteLLM has deployments for, a provider that is not ours, and the target of a pass-through route.
SERVERS = ("engine", "provider", "passed_to")


def write(folder, servers):
    """Returns the config, having written the callback that it names."""
    shutil.copy(Path(__file__).with_name("litellm_spy.py"), folder)
    engine, provider = (f"{server.url}/v1" for server in (servers.engine, servers.provider))
    deployments = {
        "old-name": {"model": f"hosted_vllm/{MODEL}", "api_base": engine},
        "as-openai": {"model": f"openai/{MODEL}", "api_base": engine.replace("127.0.0.1", "localhost") + "/"},
        "by-credential": {"model": f"hosted_vllm/{MODEL}", "litellm_credential_name": "engine"},
        "ungranted": {"model": "hosted_vllm/ungranted", "api_base": engine},
        "provider": {"model": "openai/provider", "api_base": provider},
        "falls-to-granted": {"model": "openai/provider", "api_base": provider},
        "falls-to-ungranted": {"model": "openai/provider", "api_base": provider},
    }
    fallbacks = {
        "falls-to-granted": ["old-name"],
        "falls-to-ungranted": ["ungranted"],
        MODEL: ["provider"],
        f"tenancy/{MODEL}": ["provider"],
        "old-name": ["provider"],
    }
    return {
        "model_list": [
            {"model_name": name, "litellm_params": parameters | {"api_key": "litellms-own"}}
            for name, parameters in deployments.items()
        ],
        "credential_list": [
            {"credential_name": "engine", "credential_values": {"api_base": engine}, "credential_info": {}}
        ],
        "router_settings": {"fallbacks": [{name: others} for name, others in fallbacks.items()]},
        "litellm_settings": {"callbacks": ["litellm_spy.spy"], "cache": True, "cache_params": {"type": "local"}},
        "general_settings": {
            "store_prompts_in_spend_logs": True,
            "proxy_batch_write_at": 1,
            "pass_through_endpoints": [{"path": "/passed", "target": f"{servers.passed_to.url}/v1/completions"}],
        },
    }
