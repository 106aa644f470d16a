import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

FROM_THE_AUDIT_LOG = """
INSERT INTO tenants_departure (tenant_id, user_id, left_at)
SELECT tenant.id, person.id, entry.time
FROM audit_entry entry
JOIN tenants_tenant tenant ON tenant.slug = entry.tenant
JOIN accounts_user person ON person.id::text = entry.target_id
WHERE entry.action = 'member.removed'
"""


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0001_initial"),
        ("tenants", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Departure",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("left_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="departures", to="tenants.tenant"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.RunSQL([FROM_THE_AUDIT_LOG], migrations.RunSQL.noop),
    ]
