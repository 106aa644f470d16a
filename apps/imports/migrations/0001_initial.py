"""The tables exist already: usage made them, and has just renamed them."""

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("usage", "0003_move_imports"),
        ("jobs", "0001_initial"),
        ("tenants", "0001_initial"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name="SavedMap",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        (
                            "name",
                            models.CharField(
                                max_length=50,
                                unique=True,
                                validators=[
                                    django.core.validators.RegexValidator(
                                        "^[a-z0-9]+(-[a-z0-9]+)*\\Z",
                                        "Use lower-case letters and digits, with single hyphens between them.",
                                    )
                                ],
                            ),
                        ),
                        ("settings", models.JSONField()),
                    ],
                    options={
                        "ordering": ["name"],
                    },
                ),
                migrations.CreateModel(
                    name="SourceHour",
                    fields=[
                        (
                            "pk",
                            models.CompositePrimaryKey(
                                "gateway",
                                "hour",
                                "source",
                                blank=True,
                                editable=False,
                                primary_key=True,
                                serialize=False,
                            ),
                        ),
                        ("gateway", models.TextField()),
                        ("hour", models.DateTimeField()),
                        ("source", models.CharField(max_length=50)),
                    ],
                ),
                migrations.CreateModel(
                    name="Twin",
                    fields=[
                        (
                            "pk",
                            models.CompositePrimaryKey(
                                "time", "id", blank=True, editable=False, primary_key=True, serialize=False
                            ),
                        ),
                        ("id", models.UUIDField()),
                        ("time", models.DateTimeField()),
                        ("source", models.CharField(max_length=50)),
                        ("of_id", models.UUIDField(db_index=True)),
                    ],
                ),
                migrations.CreateModel(
                    name="Alias",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        ("name", models.CharField(max_length=100, unique=True, verbose_name="name in the logs")),
                        ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                        (
                            "tenant",
                            models.ForeignKey(
                                blank=True,
                                null=True,
                                on_delete=django.db.models.deletion.PROTECT,
                                related_name="+",
                                to="tenants.tenant",
                            ),
                        ),
                    ],
                    options={
                        "ordering": ["name"],
                    },
                ),
                migrations.CreateModel(
                    name="LogImport",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        ("name", models.CharField(max_length=200)),
                        (
                            "format",
                            models.CharField(
                                blank=True,
                                choices=[
                                    ("tenancy", "Tenancy Admin's own"),
                                    ("litellm-callback", "LiteLLM callback records"),
                                    ("litellm-spend", "LiteLLM spend rows"),
                                    ("mapped", "Through a field map"),
                                ],
                                max_length=20,
                            ),
                        ),
                        ("source", models.CharField(max_length=50)),
                        ("gateway", models.CharField(blank=True, max_length=50)),
                        ("pool", models.CharField(blank=True, max_length=50)),
                        ("requested_by", models.TextField()),
                        ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                        ("finished_at", models.DateTimeField(null=True)),
                        ("error", models.TextField(blank=True)),
                        ("total", models.PositiveBigIntegerField(null=True)),
                        ("stored", models.PositiveBigIntegerField(default=0)),
                        ("duplicates", models.PositiveBigIntegerField(default=0)),
                        ("rejected", models.PositiveBigIntegerField(default=0)),
                        (
                            "waiting",
                            models.PositiveBigIntegerField(
                                default=0, help_text="Of those stored: their tenant is unknown."
                            ),
                        ),
                        (
                            "without_pool",
                            models.PositiveBigIntegerField(
                                default=0, help_text="Of those stored: they cannot be priced."
                            ),
                        ),
                        (
                            "covered",
                            models.PositiveBigIntegerField(
                                default=0, help_text="Of the duplicates: another source had given them."
                            ),
                        ),
                        (
                            "unmatched",
                            models.PositiveBigIntegerField(
                                default=0,
                                help_text="Of those stored: another source has calls of their gateway and hour, but not these.",
                            ),
                        ),
                        ("first_at", models.DateTimeField(null=True)),
                        ("last_at", models.DateTimeField(null=True)),
                        (
                            "job",
                            models.ForeignKey(
                                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="jobs.job"
                            ),
                        ),
                    ],
                    options={
                        "ordering": ["-pk"],
                    },
                ),
                migrations.CreateModel(
                    name="BadLine",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        ("number", models.PositiveBigIntegerField()),
                        ("reason", models.TextField()),
                        (
                            "log",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.CASCADE,
                                related_name="bad_lines",
                                to="imports.logimport",
                            ),
                        ),
                    ],
                    options={
                        "ordering": ["-log_id", "number"],
                    },
                ),
                migrations.CreateModel(
                    name="StagedBatch",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        ("packed", models.BinaryField()),
                        (
                            "log",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.CASCADE,
                                related_name="staged",
                                to="imports.logimport",
                            ),
                        ),
                    ],
                ),
            ]
        )
    ]
