"""Logs that come as files: read without their prompts, matched to tenants, and counted once."""
