from apps.chargeback.jobs import SendStatements
from apps.chargeback.models import Month
from apps.chargeback.services import deliver
from apps.jobs.models import Job
from apps.jobs.registry import Step, define
from apps.usage.templatetags.usage import counted


def send_statements(job: Job) -> str:
    asked = SendStatements.of(job)
    statements = Month.objects.get(pk=asked.month).statements.all()
    if asked.statement:
        statements = statements.filter(pk=asked.statement)
    for statement in statements.exclude(deliveries__job=job.pk).prefetch_related("tenant__memberships__user"):
        deliver(statement, job)
    return f"{counted(statements.count(), 'statement')} sent."


define(SendStatements, Step("send", "Tell the owners and billing contacts", send_statements))
