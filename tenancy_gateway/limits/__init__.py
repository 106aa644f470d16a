"""Requests and tokens a minute, concurrent requests and monthly budgets, shared by all replicas."""
