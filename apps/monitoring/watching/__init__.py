"""Fetches what the detectors judge, in a number of queries that does not grow with the tenants.

Each looks only at the present, so importing an old log raises nothing about the past.
"""
