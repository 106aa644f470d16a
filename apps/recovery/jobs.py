from apps.jobs.registry import JobKind


class DestroyOldSalts(JobKind):
    name, title = "destroy_old_salts", "Destroy the salts from before a restore"
