from datetime import timedelta

from apps.imports import services
from apps.imports.jobs import AssignUsage, ImportLog
from apps.imports.logs import overlap, storage
from apps.imports.models import LogImport
from apps.jobs.models import Job
from apps.jobs.registry import Step, define, schedule


def _store_upload(job: Job) -> str:
    log = LogImport.objects.get(pk=ImportLog.of(job).log)
    services.store_upload(log)
    return f"{log}: {log.stored:,} stored, {log.duplicates:,} duplicates, {log.rejected:,} kept aside."


def _assign(job: Job) -> str:
    results = [storage.assign(team) for team in services.matched_teams()]
    counted, refused = sum(each.stored for each in results), sum(each.rejected for each in results)
    too_old = f" {refused:,} had grown older than the retention, and were kept aside." if refused else ""
    return f"{counted:,} counted.{too_old}"


define(ImportLog, Step("store", "Store the records", _store_upload))
define(AssignUsage, Step("count", "Count the calls that waited", _assign))
schedule("match waiting usage to new tenants", timedelta(minutes=5), services.notice_new_tenants)
schedule("forget twins older than the retention", timedelta(hours=1), overlap.forget_old)
