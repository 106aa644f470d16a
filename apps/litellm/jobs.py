from apps.jobs.registry import JobKind


class Unregister(JobKind):
    name, title = "unregister_gateway", "Unregister"

    gateway: str
    master_key_version: int
