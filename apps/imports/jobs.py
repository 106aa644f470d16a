from apps.jobs.registry import JobKind


class ImportLog(JobKind):
    name, title = "import_log", "Import a log"

    log: int


class AssignUsage(JobKind):
    name, title = "assign_usage", "Assign waiting usage"
