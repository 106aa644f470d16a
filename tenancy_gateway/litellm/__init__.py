"""The plug-in that runs inside LiteLLM. Only `hooks` and `inspection` import LiteLLM.

    caller -> middleware -> LiteLLM (its keys, guardrails, router and logs) -> loopback server -> engine

The salt and the engine's key are added at the loopback server, after LiteLLM is done with the request, so
LiteLLM can neither drop them nor repeat them.
"""
