"""The built-in gateway's HTTP side, which the LiteLLM plug-in also puts between LiteLLM and the engines."""
