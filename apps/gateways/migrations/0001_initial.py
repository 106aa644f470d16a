from decimal import Decimal

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import apps.gateways.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("catalog", "0001_initial"),
        ("tenants", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Gateway",
            fields=[
                ("name", models.CharField(max_length=50, primary_key=True, serialize=False)),
                ("wanted_version", models.PositiveBigIntegerField(default=0)),
                ("wanted_digest", models.CharField(blank=True, max_length=64)),
                ("published_version", models.PositiveBigIntegerField(default=0)),
                ("reconciled_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
                (
                    "vault_roles",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=64), default=list, size=None
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="KeyHold",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("backup_made_at", models.DateTimeField()),
                ("restored_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("confirmed_at", models.DateTimeField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="LiteLLM",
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
                (
                    "proxies",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=300), size=None, verbose_name="management URLs"
                    ),
                ),
                ("url", models.CharField(max_length=300, verbose_name="tenants' URL")),
                ("internal_url", models.CharField(blank=True, max_length=300, verbose_name="URL for checks")),
                ("master_key_version", models.PositiveIntegerField(default=0)),
                ("observe_only", models.BooleanField(default=False)),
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
                ("error", models.TextField(blank=True)),
                ("remarks", models.JSONField(blank=True, default=list)),
                ("proxy_reports", models.JSONField(blank=True, default=list)),
            ],
            options={
                "verbose_name": "gateway",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="ProbeKey",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("tenant", models.CharField(max_length=50)),
                ("model", models.CharField(max_length=200)),
                ("expires_at", models.DateTimeField()),
                ("requests_per_minute", models.PositiveIntegerField(null=True)),
                ("revoked", models.BooleanField(default=False)),
                (
                    "pool",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="catalog.pool"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Key",
            fields=[
                (
                    "requests_per_minute",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="requests a minute",
                    ),
                ),
                (
                    "tokens_per_minute",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="tokens a minute",
                    ),
                ),
                (
                    "concurrent_requests",
                    models.PositiveIntegerField(
                        blank=True,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="requests at once",
                    ),
                ),
                (
                    "monthly_budget",
                    models.DecimalField(
                        blank=True,
                        decimal_places=2,
                        max_digits=12,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(Decimal("0.01"))],
                    ),
                ),
                (
                    "id",
                    models.CharField(
                        default=apps.gateways.models.new_key_id, max_length=20, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("last_four", models.CharField(max_length=4)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires_at", models.DateTimeField()),
                ("revoked_at", models.DateTimeField(blank=True, null=True)),
                ("lineage", models.CharField(blank=True, max_length=20)),
                ("pending", models.BooleanField(default=False)),
                ("adopted", models.BooleanField(default=False)),
                ("gone_at", models.DateTimeField(blank=True, null=True)),
                (
                    "created_by",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "replaced_by",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="replaces",
                        to="gateways.key",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="keys", to="tenants.tenant"
                    ),
                ),
                (
                    "gateway",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="keys",
                        to="gateways.litellm",
                    ),
                ),
            ],
            options={
                "ordering": ["-created_at"],
                "indexes": [
                    models.Index(
                        condition=models.Q(("revoked_at", None)), fields=["expires_at"], name="key_not_revoked"
                    )
                ],
            },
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
                        on_delete=django.db.models.deletion.PROTECT, related_name="adoptions", to="gateways.litellm"
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
                "constraints": [
                    models.UniqueConstraint(fields=("gateway", "team_id", "key_digest"), name="adopted_once")
                ],
            },
        ),
    ]
