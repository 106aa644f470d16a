"""The plug-in that runs inside LiteLLM. Only `hooks` imports LiteLLM."""
