"""Prints each figure as it is taken, and all of them as one JSON line at the end."""

import json
import os
import sys
from argparse import ArgumentParser
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import httpx
from django.db import connection

from benchmarks.usage import ingesting, reading, traces, traffic
from benchmarks.usage.database import Servers, servers
from benchmarks.usage.errors import BenchmarkError
from tenancy_admin.stack.errors import StackError

FEWEST_REQUESTS = 10_000
# Its days are not the billing zone's, so they are added up from hours.
OTHER_ZONE = "America/New_York"


class Bench:
    def __init__(self, running: Servers, sizes: list[traces.Sizes]) -> None:
        self.servers, self.sizes = running, sizes
        today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        self.start = today - timedelta(days=traffic.DAYS)
        self.figures: dict[str, float] = {}

    def add(self, name: str, value: float) -> None:
        self.figures[name] = round(value, 4)
        print(f"{name:<40}{value:>16,.4f}", flush=True)

    def build(self, requests: int, suffix: str = "") -> reading.Portal:
        from benchmarks.usage.organisation import populate

        token = populate()
        done = ingesting.fill(self.servers, self.start, traffic.days_of_log(requests, self.start, self.sizes))
        self.add(f"requests{suffix}", done.rows)
        self.add(f"ingest_rows_per_second{suffix}", done.rows / done.seconds)
        self.add(f"ingest_vs_copy{suffix}", done.compared_seconds / done.copy_seconds)
        self.add(f"ingest_peak_mb{suffix}", done.peak_megabytes)
        with connection.cursor() as cursor:
            # As autovacuum would have in a month, and so that it does not run during a timing.
            cursor.execute("VACUUM ANALYZE")
            cursor.execute("SELECT pg_database_size(current_database())")
            self.add(f"database_mb{suffix}", cursor.fetchone()[0] / 10**6)
        headers = {"Authorization": f"Bearer {token}"}
        client = httpx.Client(base_url=self.servers.start_portal(), headers=headers, timeout=60, trust_env=False)
        return reading.Portal(self.servers.stack.enter_context(client), self.start)

    def read(self, small: reading.Portal, large: reading.Portal) -> None:
        for name, route, query, rounds in (
            ("dashboard", "usage/series/", {}, 50),
            ("other_zone", "usage/series/", {"zone": OTHER_ZONE}, 15),
            ("tenant_table", "usage/tenants/", {}, 5),
            ("tenant_table_other_zone", "usage/tenants/", {"zone": OTHER_ZONE}, 5),
            ("busiest_tenant", f"tenants/{traffic.TENANTS[0]}/usage/dashboard/", {}, 5),
        ):
            before, after = reading.median_ms([partial(each.get, route, **query) for each in (small, large)], rounds)
            self.add(f"{name}_ms", after)
            self.add(f"{name}_growth", after / before)

        exact = {}
        (raw_ms,) = reading.median_ms([lambda: exact.update(reading.exact_by_day(large))], rounds=3)
        self.add("raw_sql_ms", raw_ms)
        self.add("dashboard_vs_raw_sql", raw_ms / self.figures["dashboard_ms"])
        self.add("percentile_error", reading.worst_error(large, exact, reading.exact_by_tenant(large)))


def main() -> None:
    parser = ArgumentParser("python -m benchmarks.usage")
    parser.add_argument(
        "--requests", type=int, default=10**7, help="in the larger store (%(default)s); the smaller has a tenth"
    )
    requests = parser.parse_args().requests
    if requests < FEWEST_REQUESTS:
        parser.error(f"--requests must be at least {FEWEST_REQUESTS}.")
    shared = Path(os.environ.get("SHARED_DIR", "../shared"))
    try:
        sizes = [traces.azure(shared), traces.mooncake(shared)]
    except FileNotFoundError as error:
        sys.exit(f"{error.filename} is missing. Set SHARED_DIR to a folder with {traces.AZURE} and {traces.MOONCAKE}.")
    try:
        print("Starting the servers.", file=sys.stderr)
        with servers() as running:
            bench = Bench(running, sizes)
            small = bench.build(requests // 10, "_small")
            running.use_new_database("large")
            bench.read(small, bench.build(requests))
    except (BenchmarkError, StackError) as error:
        sys.exit(str(error))
    print(json.dumps(bench.figures))


if __name__ == "__main__":
    main()
