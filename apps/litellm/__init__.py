"""LiteLLM as a gateway: the snapshot goes to our plug-in, and teams and keys go through its management API."""
