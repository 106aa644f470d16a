"""What of a request may reach an engine. Nothing here does I/O."""
