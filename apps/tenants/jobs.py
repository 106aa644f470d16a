from apps.jobs.registry import JobKind


class Provision(JobKind):
    name, title = "provision", "Provision"


class SyncSharing(JobKind):
    name, title = "sync_sharing", "Apply cache sharing"

    group: int
    # The tenant that has left it, or empty.
    left: str
