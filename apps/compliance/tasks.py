from datetime import timedelta

from apps.compliance.jobs import BuildEvidence
from apps.compliance.models import EvidencePack
from apps.compliance.services import build_pack, notice_releases, remind_of_tasks
from apps.jobs.models import Job
from apps.jobs.registry import Step, define, schedule


def build_evidence(job: Job) -> str:
    return f"Its digest is {build_pack(EvidencePack.objects.get(pk=BuildEvidence.of(job).pack)).digest}."


define(BuildEvidence, Step("build", "Gather the evidence and seal the archive", build_evidence))
schedule("remind of recurring tasks", timedelta(hours=1), remind_of_tasks)
schedule("notice engine releases", timedelta(minutes=1), notice_releases)
