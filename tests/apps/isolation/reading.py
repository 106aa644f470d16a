def verdicts(run):
    return dict(run.checks.values_list("grant__tenant__slug", "verdict"))


def having(run, verdict, field="title"):
    return {getattr(result, field) for result in run.results if result.verdict == verdict}


def state_of(tenant):
    tenant.refresh_from_db()
    return tenant.state
