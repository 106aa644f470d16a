from datetime import timedelta

from apps.compliance.models import EvidencePack
from apps.compliance.services import build_pack, notice_releases, remind_of_tasks
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.registry import Step, define, schedule


def build_evidence(job: Job) -> str:
    return f"Its digest is {build_pack(EvidencePack.objects.get(pk=job.arguments['pack'])).digest}."


define(JobKind.BUILD_EVIDENCE, Step("Gather the evidence and seal the archive", build_evidence))
schedule("remind of recurring tasks", timedelta(hours=1), remind_of_tasks)
schedule("notice engine releases", timedelta(minutes=1), notice_releases)
