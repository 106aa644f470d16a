"""The built-in gateway beside nginx and LiteLLM. docs/gateway.md gives the method."""
