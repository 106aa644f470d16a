import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

# Either table may lack a gateway: the first has none that was never pushed to, and the second has no built-in one.
COPY = """
INSERT INTO catalog_gateway (
    name, kind, url, internal_url, observe_only, unregistered_at,
    wanted_version, wanted_digest, published_version, reconciled_at, error, vault_roles
)
SELECT
    known.*,
    coalesce(wanted_version, 0), coalesce(wanted_digest, ''), coalesce(published_version, 0),
    reconciled_at, coalesce(error, ''), coalesce(vault_roles, '{}')
FROM (
    SELECT name, 'litellm', url, internal_url, observe_only, unregistered_at FROM gateways_litellm
    UNION ALL
    SELECT 'builtin', 'builtin', '', '', false, NULL
) AS known
LEFT JOIN gateways_gateway USING (name)
"""


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0005_pool_takes_litellms_key"),
        ("gateways", "0003_embedded_litellm"),
    ]

    operations = [
        migrations.CreateModel(
            name="Gateway",
            fields=[
                (
                    "name",
                    models.CharField(
                        max_length=50,
                        primary_key=True,
                        serialize=False,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[a-z0-9]+(-[a-z0-9]+)*\\Z",
                                "Use lower-case letters and digits, with single hyphens between them.",
                            )
                        ],
                    ),
                ),
                ("kind", models.CharField(editable=False, max_length=20)),
                ("url", models.CharField(max_length=300, verbose_name="tenants' URL")),
                ("internal_url", models.CharField(blank=True, max_length=300, verbose_name="URL for checks")),
                ("observe_only", models.BooleanField(default=False)),
                ("unregistered_at", models.DateTimeField(blank=True, null=True)),
                ("wanted_version", models.PositiveBigIntegerField(default=0)),
                ("wanted_digest", models.CharField(blank=True, max_length=64)),
                ("published_version", models.PositiveBigIntegerField(default=0)),
                ("reconciled_at", models.DateTimeField(blank=True, null=True)),
                ("error", models.TextField(blank=True)),
                (
                    "vault_roles",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=64), blank=True, default=list, size=None
                    ),
                ),
            ],
            options={"ordering": ["kind", "name"]},
        ),
        migrations.RunSQL(COPY),
        # Django fills in the default where there was no gateway.
        migrations.AlterField(
            model_name="pool",
            name="gateway",
            field=models.ForeignKey(
                default="builtin",
                on_delete=django.db.models.deletion.PROTECT,
                related_name="pools",
                to="catalog.gateway",
            ),
        ),
    ]
