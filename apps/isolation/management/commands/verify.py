import json
import sys
import time
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from tqdm import tqdm

from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import Pool
from apps.common.errors import Unavailable
from apps.common.permissions import command_line
from apps.isolation.checking.duration import estimate
from apps.isolation.checking.plan import make_plan
from apps.isolation.models import Depth, PoolRun
from apps.isolation.results import Result, Summary, summarise
from apps.isolation.services.running import PoolBusy, run_checks
from apps.tenants.models import Grant, Tenant
from tenancy_probe.presenting import present
from tenancy_probe.verdict import CheckResult, Verdict

WRONG_CALL = 2


class Command(BaseCommand):
    help = "Measure isolation through the tenants' endpoint. Exits with 0 for a pass, 1 a fail, 3 inconclusive."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--tenant", metavar="SLUG", help="judge this tenant alone, against all its neighbours")
        parser.add_argument("--thorough", action="store_true", help="60 trials of each arm, and timing on every route")
        parser.add_argument("--wait", type=float, default=600, metavar="SECONDS", help="for a run in progress (600)")
        parser.add_argument("--json", action="store_true", help="print the result as JSON")

    def handle(self, *args: Any, **options: Any) -> None:
        slug, grants = options["tenant"], Grant.objects.current()
        if slug is not None:
            if not Tenant.objects.filter(slug=slug).exists():
                message = f"No tenant has the short name {slug!r}. Its page shows it."
                if options["json"]:
                    self.stdout.write(json.dumps({"error": message}))
                raise CommandError(message, returncode=WRONG_CALL)
            grants = grants.filter(tenant__slug=slug)

        depth, results = Depth.THOROUGH if options["thorough"] else Depth.STANDARD, []
        for pool in Pool.objects.filter(pk__in=grants.values("pool")):
            record(command_line(), Action.CHECK_REQUESTED, pool, tenant=slug or "", depth=depth)
            results += self.verify(pool, depth, list(grants.filter(pool=pool)) if slug else None, options["wait"])
        if not results:
            results = [CheckResult("Grants", Verdict.INCONCLUSIVE, "There is no grant to check.", "Approve a request.")]
        if code := present(results, as_json=options["json"]):
            sys.exit(code)

    def verify(self, pool: Pool, depth: Depth, grants: list[Grant] | None, patience: float) -> list[CheckResult]:
        expected, deadline = estimate(make_plan(pool, depth, grants)), time.monotonic() + patience
        self.say(f"Checking {pool}: {expected.requests:,} requests, {expected.in_words}.")
        waiting = False
        while True:
            try:
                # `None` draws the bar only on a terminal.
                with tqdm(total=expected.requests, unit=" requests", leave=False, disable=None) as bar:
                    run = run_checks(pool, "From the command line", depth, grants=grants, progress=bar.update)
            except Unavailable as error:
                if isinstance(error, PoolBusy) and time.monotonic() < deadline:
                    if not waiting:
                        self.say(str(error))
                    waiting = True
                    continue
                return [CheckResult(f"{pool.slug}: the run", Verdict.INCONCLUSIVE, str(error), "Run it again later.")]
            if run is None:
                return [CheckResult(f"{pool.slug}: the run", Verdict.INCONCLUSIVE, "No tenant here has a salt yet.")]
            self.say(f"{run}: {run.verdict}, in {run.seconds:.0f} s.")
            return [_line(run, summary) for summary in summarise(_about(run, grants))]

    def say(self, news: str) -> None:
        self.stderr.write(news, style_func=str)


def _line(run: PoolRun, summary: Summary) -> CheckResult:
    lead = summary.lead
    return CheckResult(
        f"{run.pool.slug}: {lead.title}", lead.verdict, f"{lead.reason} {summary.extent}".strip(), lead.remedy
    )


def _about(run: PoolRun, grants: list[Grant] | None) -> list[Result]:
    """A neighbour's fault is on the run's page, and is not this tenant's verdict."""
    if grants is None:
        return run.results
    return [each for each in run.results if any(each.concerns(one.tenant.slug, one.model.name) for one in grants)]
