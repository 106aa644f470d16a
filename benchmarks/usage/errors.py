class BenchmarkError(Exception):
    """A figure taken now would mean nothing."""
