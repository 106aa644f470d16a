from apps.jobs.registry import JobKind


class BuildEvidence(JobKind):
    name, title = "build_evidence", "Build an evidence pack"

    pack: int
