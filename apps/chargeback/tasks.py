from apps.chargeback.models import Month
from apps.chargeback.services import deliver
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.registry import Step, define
from apps.usage.templatetags.usage import counted


def send_statements(job: Job) -> str:
    statements = Month.objects.get(pk=job.arguments["month"]).statements.all()
    if "statement" in job.arguments:
        statements = statements.filter(pk=job.arguments["statement"])
    for statement in statements.exclude(deliveries__job=job.pk).prefetch_related("tenant__memberships__user"):
        deliver(statement, job)
    return f"{counted(statements.count(), 'statement')} sent."


define(JobKind.SEND_STATEMENTS, Step("Tell the owners and billing contacts", send_statements))
