"""One archive of what an auditor asks for about a period."""
