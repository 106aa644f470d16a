"""Requests for access, their revisions, and security's decisions."""
