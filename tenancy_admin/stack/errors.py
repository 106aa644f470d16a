class StackError(Exception):
    """The installation cannot start or be reached. The message says why, and what to do."""
