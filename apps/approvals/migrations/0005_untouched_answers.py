import django.contrib.postgres.fields
from django.db import migrations, models

# Only the cost centre can have changed under an open request. The log says what it was when the request began.
OPEN_CHANGES = """
ALTER TABLE approvals_revision DISABLE TRIGGER submitted_revision_is_frozen;
UPDATE approvals_revision revision SET untouched = '{cost_centre}'
FROM approvals_accessrequest request JOIN tenants_tenant tenant ON tenant.id = request.tenant_id
WHERE request.id = revision.request_id AND request.state <> 'approved' AND revision.cost_centre = COALESCE(
    (
        SELECT details #>> '{changes,cost_centre,0}' FROM audit_entry
        WHERE action = 'billing.contact_set' AND audit_entry.tenant = tenant.slug AND time > request.created_at
            AND details #> '{changes,cost_centre}' IS NOT NULL
        ORDER BY number LIMIT 1
    ),
    tenant.cost_centre
);
SET CONSTRAINTS ALL IMMEDIATE;
ALTER TABLE approvals_revision ENABLE TRIGGER submitted_revision_is_frozen;
SET CONSTRAINTS ALL DEFERRED;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0004_command_line_requester"),
        ("audit", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="revision",
            name="untouched",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), blank=True, default=list, size=None
            ),
        ),
        migrations.RunSQL([OPEN_CHANGES], migrations.RunSQL.noop),
    ]
