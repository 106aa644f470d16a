class Unavailable(Exception):
    """Something that the work depends on is down. The message gives the cause, and trying later may work."""
