"""Spreadsheets of tenants and log files: read, checked, and turned into requests and usage."""
