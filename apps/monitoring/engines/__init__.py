"""What engines say of themselves at /metrics, and how that compares with the logs."""
