"""What the engines report, the request log, and alerts."""
