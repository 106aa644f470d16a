import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

COPY = """
INSERT INTO litellm_litellm (
    gateway_ptr_id, proxies, master_key_version, embedded, unadopted,
    compared_at, compared_digest, comparison_error, remarks, proxy_reports
)
SELECT
    name, proxies, master_key_version, embedded, unadopted,
    compared_at, compared_digest, error, remarks, proxy_reports
FROM gateways_litellm;

INSERT INTO litellm_adoption (gateway_id, team_id, key_digest, label, request_number, tenant_id)
SELECT gateway_id, team_id, key_digest, label, request_number, tenant_id FROM gateways_adoption ORDER BY id;
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("catalog", "0006_gateway"),
        ("tenants", "0001_initial"),
    ]
    # That one drops the tables that this copies.
    run_before = [("gateways", "0004_one_gateway")]

    operations = [
        migrations.CreateModel(
            name="LiteLLM",
            fields=[
                (
                    "gateway_ptr",
                    models.OneToOneField(
                        auto_created=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        parent_link=True,
                        primary_key=True,
                        serialize=False,
                        to="catalog.gateway",
                    ),
                ),
                (
                    "proxies",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=300), size=None, verbose_name="management URLs"
                    ),
                ),
                ("master_key_version", models.PositiveIntegerField(default=0)),
                ("embedded", models.BooleanField(default=False)),
                (
                    "unadopted",
                    models.CharField(
                        choices=[
                            ("salt", "Serve them on shared pools, each team with a salt of its own"),
                            ("refuse", "Refuse them on our pools"),
                        ],
                        max_length=10,
                        verbose_name="teams not yet adopted",
                    ),
                ),
                ("compared_at", models.DateTimeField(blank=True, null=True)),
                ("compared_digest", models.CharField(blank=True, max_length=64)),
                ("comparison_error", models.TextField(blank=True)),
                ("remarks", models.JSONField(blank=True, default=list)),
                ("proxy_reports", models.JSONField(blank=True, default=list)),
            ],
            options={"verbose_name": "gateway"},
            bases=("catalog.gateway",),
        ),
        migrations.CreateModel(
            name="Adoption",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("team_id", models.TextField(blank=True)),
                ("key_digest", models.CharField(blank=True, max_length=64)),
                ("label", models.TextField()),
                ("request_number", models.PositiveBigIntegerField(unique=True)),
                (
                    "tenant",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
                (
                    "gateway",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="adoptions", to="catalog.gateway"
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
                "constraints": [
                    models.UniqueConstraint(fields=("gateway", "team_id", "key_digest"), name="one_adoption")
                ],
            },
        ),
        migrations.RunSQL(COPY),
    ]
