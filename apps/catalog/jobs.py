from apps.jobs.registry import JobKind


class Reprice(JobKind):
    name, title = "reprice", "Reprice budgets"


class ReadEngines(JobKind):
    name, title = "read_engines", "Read engines"

    pool: int


class AdmitEndpoints(JobKind):
    name, title = "recheck_pool", "Admit endpoints"

    pool: int


class DestroyEngineKeys(JobKind):
    name, title = "destroy_engine_keys", "Destroy unused engine keys"
