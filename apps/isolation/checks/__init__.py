"""Aims the probes at a pool, through the endpoint that its tenants use. Nothing here stores a verdict."""
