"""Turns the spreadsheet that teams already keep into requests. Nothing here approves anything."""
