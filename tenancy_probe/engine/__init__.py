"""A simulated vLLM server for the demo and the tests.

It runs no model. Its prefix cache and salts are real, and its replies have vLLM's shapes.
"""
