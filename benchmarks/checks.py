"""What checks cost as a pool grows: a go-live, a rotation of every salt, and a run of the whole pool.

It uses a real gateway, PostgreSQL, Redis and Vault, and simulated engines with no delay. This process is the worker.
"""

import json
import logging
import time
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

from django.conf import settings

from benchmarks.usage.database import servers
from tests.support.engines import simulated_engine
from tests.support.servers import own_vault

ENDPOINTS = (1, 3)


def measure(platform: Any, urls: Sequence[str], sizes: Sequence[int]) -> dict[str, float]:
    from apps.catalog.services import set_endpoints
    from apps.common.permissions import SYSTEM
    from apps.gateways import reconciler
    from apps.isolation.services.runs import request_run
    from apps.jobs.models import Job, JobState
    from apps.lifecycle.rotation import rotate_pool
    from apps.salts.services import ensure_salt, scope_for
    from apps.tenants.services.grants import end_grant
    from tests.support.factories import make_tenant, run_jobs

    pool, figures = platform.pool, {}

    def cost(name: str, start: Callable[[], object]) -> None:
        before, config, began = list(pool.runs.values_list("pk", flat=True)), reconciler.push(), time.perf_counter()
        start()
        run_jobs()
        seconds, runs = time.perf_counter() - began, list(pool.runs.exclude(pk__in=before).without_samples())
        if {run.verdict for run in runs} != {"pass"} or Job.objects.exclude(state=JobState.DONE).exists():
            raise SystemExit(f"{name} did not pass, so it has no cost.")
        requests, configs = sum(run.requests for run in runs), reconciler.push() - config
        figures.update({f"{name}_requests": requests, f"{name}_seconds": round(seconds, 1)})
        print(f"{name:<24}{requests:>7,} requests{seconds:>7.1f} s{len(runs):>4} runs{configs:>4} configs", flush=True)

    for size in sizes:
        # The last of them is the one that goes live.
        for number in range(pool.grants.current().count(), size - 1):
            ensure_salt(scope_for(tenant=make_tenant(f"tenant-{number}", pool=pool)))
        Job.objects.all().delete()
        for count in ENDPOINTS:
            set_endpoints(SYSTEM, pool, urls=urls[:count])
            run_jobs()
            case, slug = f"{size}_on_{count}", f"newcomer-{size}-{count}"
            cost(f"go_live_{case}", lambda slug=slug: make_tenant(slug, pool=pool, live=False))
            cost(f"rotation_{case}", lambda: rotate_pool(SYSTEM, pool, "A benchmark."))
            cost(f"whole_pool_{case}", lambda: request_run(SYSTEM, pool))
            end_grant(SYSTEM, pool.grants.get(tenant__slug=slug), "Measured.")
    return figures


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, nargs="+", default=[3, 30, 300], help="the sizes, smallest first")
    parser.add_argument("--trials", type=int, help="in place of the default of TENANCY_CHECK_TRIALS")
    options = parser.parse_args(arguments)
    with servers() as running, ExitStack() as cleanup:
        from tests.support.platform import Platform

        logging.disable(logging.INFO)
        settings.CHECK_TRIALS = options.trials or settings.CHECK_TRIALS
        engines = [cleanup.enter_context(simulated_engine("--delay-per-token-ms=0")) for _ in range(max(ENDPOINTS))]
        vault, redis = cleanup.enter_context(own_vault(running.folder)), SimpleNamespace(url=settings.REDIS_URL)
        platform = Platform(running.folder, cleanup, settings, redis, vault, engines[0])
        figures = measure(platform, [engine.url for engine in engines], options.tenants)

    def requests(name: str, size: int, count: int) -> float:
        return figures[f"{name}_{size}_on_{count}_requests"]

    least, most = options.tenants[0], options.tenants[-1]
    growth = max(requests("go_live", most, count) / requests("go_live", least, count) for count in ENDPOINTS)
    headline = {"go_live_growth": round(growth, 2), "whole_pool_requests": requests("whole_pool", most, 3)}
    print(json.dumps(headline | {"trials": settings.CHECK_TRIALS} | figures))


if __name__ == "__main__":
    main()
