import django.core.validators
import django.utils.timezone
from django.db import migrations, models

import apps.usage.fields


class Migration(migrations.Migration):
    dependencies = [
        ("usage", "0003_drop_roll_ups"),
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
    ]
