"""The review of each engine release, in production or on a staging endpoint."""
