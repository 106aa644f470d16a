from apps.jobs.registry import JobKind


class SendStatements(JobKind):
    name, title = "send_statements", "Send statements"

    month: int
    # None for all of the month's.
    statement: int | None = None
