import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import apps.usage.fields

# Django cannot declare a partitioned table, so its plain one is swapped for one of the same shape.
PARTITION = """
ALTER TABLE usage_record RENAME TO usage_record_plain;
CREATE TABLE usage_record (LIKE usage_record_plain) PARTITION BY RANGE (time);
DROP TABLE usage_record_plain;
ALTER TABLE usage_record ADD PRIMARY KEY (time, id);
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("jobs", "0001_initial"),
        ("tenants", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="DailyFleetUsage",
            fields=[
                ("model", models.TextField()),
                ("pool", models.TextField()),
                ("day", models.DateField()),
                ("requests", models.BigIntegerField()),
                ("refused", models.BigIntegerField()),
                ("failed", models.BigIntegerField()),
                ("unknown", models.BigIntegerField()),
                ("cached_unknown", models.BigIntegerField()),
                ("estimated", models.BigIntegerField()),
                ("input_tokens", models.BigIntegerField()),
                ("cached_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cacheable_tokens", models.BigIntegerField(db_default=0)),
                ("streamed_tokens", models.BigIntegerField(db_default=0)),
                ("streaming_us", models.BigIntegerField(db_default=0)),
                ("ttft", apps.usage.fields.HistogramField()),
                ("last_at", models.DateTimeField()),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "day", "model", "pool", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="DroppedDay",
            fields=[
                ("day", models.DateField(primary_key=True, serialize=False)),
                ("records", models.BigIntegerField()),
                ("dropped_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "ordering": ["-day"],
            },
        ),
        migrations.CreateModel(
            name="HourlyFleetUsage",
            fields=[
                ("model", models.TextField()),
                ("pool", models.TextField()),
                ("day", models.DateField()),
                ("requests", models.BigIntegerField()),
                ("refused", models.BigIntegerField()),
                ("failed", models.BigIntegerField()),
                ("unknown", models.BigIntegerField()),
                ("cached_unknown", models.BigIntegerField()),
                ("estimated", models.BigIntegerField()),
                ("input_tokens", models.BigIntegerField()),
                ("cached_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cacheable_tokens", models.BigIntegerField(db_default=0)),
                ("streamed_tokens", models.BigIntegerField(db_default=0)),
                ("streaming_us", models.BigIntegerField(db_default=0)),
                ("ttft", apps.usage.fields.HistogramField()),
                ("last_at", models.DateTimeField()),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "hour", "day", "model", "pool", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("hour", models.DateTimeField()),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="RejectedLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("beginning", models.BinaryField()),
                ("reason", models.TextField()),
                ("received_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="SavedMap",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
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
                        "gateway", "hour", "source", blank=True, editable=False, primary_key=True, serialize=False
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
            name="WaitingRecord",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "time", "id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("id", models.UUIDField()),
                ("time", models.DateTimeField()),
                ("team", models.TextField(db_index=True)),
                ("label", models.TextField(blank=True)),
                ("tokens", models.BigIntegerField()),
                ("packed", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Alias",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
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
            name="DailyUsage",
            fields=[
                ("model", models.TextField()),
                ("pool", models.TextField()),
                ("day", models.DateField()),
                ("requests", models.BigIntegerField()),
                ("refused", models.BigIntegerField()),
                ("failed", models.BigIntegerField()),
                ("unknown", models.BigIntegerField()),
                ("cached_unknown", models.BigIntegerField()),
                ("estimated", models.BigIntegerField()),
                ("input_tokens", models.BigIntegerField()),
                ("cached_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cacheable_tokens", models.BigIntegerField(db_default=0)),
                ("streamed_tokens", models.BigIntegerField(db_default=0)),
                ("streaming_us", models.BigIntegerField(db_default=0)),
                ("ttft", apps.usage.fields.HistogramField()),
                ("last_at", models.DateTimeField()),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tenant",
                        "day",
                        "key",
                        "model",
                        "pool",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("tenant", models.TextField()),
                ("key", models.TextField()),
            ],
            options={
                "indexes": [models.Index(fields=["day"], name="usage_daily_of_fleet")],
            },
        ),
        migrations.CreateModel(
            name="HourlyUsage",
            fields=[
                ("model", models.TextField()),
                ("pool", models.TextField()),
                ("day", models.DateField()),
                ("requests", models.BigIntegerField()),
                ("refused", models.BigIntegerField()),
                ("failed", models.BigIntegerField()),
                ("unknown", models.BigIntegerField()),
                ("cached_unknown", models.BigIntegerField()),
                ("estimated", models.BigIntegerField()),
                ("input_tokens", models.BigIntegerField()),
                ("cached_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cacheable_tokens", models.BigIntegerField(db_default=0)),
                ("streamed_tokens", models.BigIntegerField(db_default=0)),
                ("streaming_us", models.BigIntegerField(db_default=0)),
                ("ttft", apps.usage.fields.HistogramField()),
                ("last_at", models.DateTimeField()),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tenant",
                        "hour",
                        "day",
                        "key",
                        "model",
                        "pool",
                        "outcome",
                        "cause",
                        "prompt_band",
                        "cache",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("tenant", models.TextField()),
                ("key", models.TextField()),
                ("hour", models.DateTimeField()),
                ("outcome", models.TextField()),
                ("cause", models.TextField(db_default="")),
                (
                    "prompt_band",
                    models.IntegerField(
                        choices=[
                            (-1, "Unknown"),
                            (0, "Under 256"),
                            (256, "256 to 1K"),
                            (1024, "1K to 4K"),
                            (4096, "4K to 16K"),
                            (16384, "16K to 64K"),
                            (65536, "64K or more"),
                        ]
                    ),
                ),
                ("cache", models.TextField(choices=[("hit", "Hit"), ("miss", "Miss"), ("unknown", "Unknown")])),
            ],
            options={
                "indexes": [models.Index(fields=["hour"], name="usage_hourly_of_fleet")],
            },
        ),
        migrations.CreateModel(
            name="LogImport",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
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
                    models.PositiveBigIntegerField(default=0, help_text="Of those stored: their tenant is unknown."),
                ),
                (
                    "without_pool",
                    models.PositiveBigIntegerField(default=0, help_text="Of those stored: they cannot be priced."),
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
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveBigIntegerField()),
                ("reason", models.TextField()),
                (
                    "log",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="bad_lines", to="usage.logimport"
                    ),
                ),
            ],
            options={
                "ordering": ["-log_id", "number"],
            },
        ),
        migrations.CreateModel(
            name="Record",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "time", "id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("id", models.UUIDField()),
                ("time", models.DateTimeField()),
                ("gateway", models.TextField()),
                ("route", models.TextField()),
                ("status", models.SmallIntegerField()),
                ("outcome", models.TextField()),
                ("duration_ms", models.FloatField()),
                ("tenant", models.TextField()),
                ("key", models.TextField()),
                ("model", models.TextField()),
                ("pool", models.TextField()),
                ("cause", models.TextField()),
                ("stream", models.BooleanField()),
                ("input_tokens", models.IntegerField(null=True)),
                ("cached_tokens", models.IntegerField(null=True)),
                ("output_tokens", models.IntegerField(null=True)),
                ("estimated", models.BooleanField()),
                ("ttft_ms", models.FloatField(null=True)),
                ("salt_version", models.IntegerField(null=True)),
                ("sent_salt", models.BooleanField()),
                ("probe", models.BooleanField()),
            ],
        ),
        migrations.RunSQL(PARTITION, migrations.RunSQL.noop),
        migrations.AddIndex("record", models.Index(fields=["tenant", "time"], name="usage_record_of_tenant")),
        migrations.CreateModel(
            name="Retention",
            fields=[
                ("id", models.PositiveSmallIntegerField(default=1, primary_key=True, serialize=False)),
                (
                    "days",
                    models.PositiveSmallIntegerField(
                        blank=True,
                        help_text="From 7 to 3,650. Leave it empty to keep them for ever.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(7),
                            django.core.validators.MaxValueValidator(3650),
                        ],
                        verbose_name="days to keep request records",
                    ),
                ),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="one_retention")],
            },
        ),
        migrations.CreateModel(
            name="StagedBatch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("packed", models.BinaryField()),
                (
                    "log",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="staged", to="usage.logimport"
                    ),
                ),
            ],
        ),
    ]
