from datetime import timedelta

from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.registry import Step, define, schedule
from apps.operations.evidence.models import EvidencePack
from apps.operations.evidence.services import build
from apps.operations.register.reminders import remind
from apps.operations.releases.services import notice_releases


def build_evidence(job: Job) -> str:
    return f"Its digest is {build(EvidencePack.objects.get(pk=job.arguments['pack'])).digest}."


define(JobKind.BUILD_EVIDENCE, Step("Gather the evidence and seal the archive", build_evidence))
schedule("remind of recurring tasks", timedelta(hours=1), remind)
schedule("notice engine releases", timedelta(minutes=1), notice_releases)
