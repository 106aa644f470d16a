from datetime import timedelta

from apps.isolation.surroundings.models import LoadTest
from apps.isolation.surroundings.services import declarations, neighbours, reminders
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.registry import Step, define, schedule


def send_load(job: Job) -> str:
    return neighbours.run_test(LoadTest.objects.get(pk=job.arguments["test"]))


define(JobKind.TEST_NEIGHBOURS, Step("Send the tenants' loads, together and then alone", send_load))

schedule("record lapsed declarations", timedelta(minutes=1), declarations.record_lapses)
schedule("ask for network probes", timedelta(minutes=5), reminders.ask_for_probes)
