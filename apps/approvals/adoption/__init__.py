"""Turns the teams and keys of a running LiteLLM into requests."""
