"""Tells a tenant of its statement."""

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction

from apps.chargeback.exports.files import statement_file
from apps.chargeback.models import BillingDetails, Statement
from apps.chargeback.money import written
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.services import enqueue
from apps.notifications.services import NO_ATTACHMENT, Attachment, notify, write_to


@serial()
def send_again(actor: Actor, statement: Statement) -> Job:
    """As after a change of billing contact."""
    require(actor, Permission.MANAGE_BILLING)
    if not statement.number:
        raise ValidationError("Only an issued statement can be sent.")
    if not settings.MAIL_SERVER:
        raise ValidationError("There is no mail server. Download the PDF and send it yourself.")
    which = {"month": statement.month_id, "statement": statement.pk}
    subject = f"statement {statement.number}"
    return enqueue(JobKind.SEND_STATEMENTS, subject, actor=actor, tenant=statement.tenant.slug, **which)


def deliver(statement: Statement, job: Job) -> None:
    """Owners hear of it in the portal. They and the billing contact get the PDF by e-mail."""
    month, owners = statement.month, [owner for owner in statement.tenant.owners if owner.is_active]
    contact = BillingDetails.of(statement.tenant).contact
    subject = f"{statement} of {statement.tenant_name} for {month}"
    body = f"{month.issuer} has issued the statement. Its total is {written(statement.total, month.currency)}."
    if month.showback:
        body += " It is showback: for information, with nothing to pay."

    addresses, attachment = [], NO_ATTACHMENT
    if settings.MAIL_SERVER:
        file = statement_file(statement)
        addresses, attachment = [owner.email for owner in owners], Attachment(file.name, file.content)
    with transaction.atomic():
        notify(owners, subject, body=body, link=statement.get_absolute_url(), attachment=attachment)
        if settings.MAIL_SERVER and contact and contact.lower() not in map(str.lower, addresses):
            write_to(contact, subject, body=body, attachment=attachment)
            addresses.append(contact)
        statement.deliveries.create(job=job.pk, addresses=addresses)
