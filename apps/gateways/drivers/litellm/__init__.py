"""LiteLLM: the snapshot goes to our plug-in, and teams and keys go through the management API."""
