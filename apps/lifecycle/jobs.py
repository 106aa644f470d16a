from uuid import UUID

from apps.jobs.registry import JobKind


class RotateSalt(JobKind):
    name, title = "rotate_salt", "Rotate salt"

    salt: UUID


class Offboard(JobKind):
    name, title = "offboard", "Offboard"
