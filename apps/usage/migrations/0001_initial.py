import django.utils.timezone
from django.db import migrations, models

# Django cannot declare a partitioned table, so its plain one is swapped for one of the same shape.
PARTITION = """
ALTER TABLE usage_record RENAME TO usage_record_plain;
CREATE TABLE usage_record (LIKE usage_record_plain) PARTITION BY RANGE (time);
DROP TABLE usage_record_plain;
ALTER TABLE usage_record ADD PRIMARY KEY (time, id);
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="RejectedLine",
            fields=[
                (
                    "id",
                    models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
                ),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("beginning", models.BinaryField()),
                ("reason", models.TextField()),
                ("received_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="DailyUsage",
            fields=[
                ("tenant", models.TextField()),
                ("key", models.TextField()),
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
                ("ttft", models.JSONField()),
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
            ],
            options={
                "indexes": [models.Index(fields=["day"], name="usage_daily_of_fleet")],
            },
        ),
        migrations.CreateModel(
            name="HourlyUsage",
            fields=[
                ("tenant", models.TextField()),
                ("key", models.TextField()),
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
                ("ttft", models.JSONField()),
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
                        "prompt_band",
                        "cache",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("hour", models.DateTimeField()),
                ("outcome", models.TextField()),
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
                (
                    "cache",
                    models.TextField(choices=[("hit", "Hit"), ("miss", "Miss"), ("unknown", "Unknown")]),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["hour"], name="usage_hourly_of_fleet")],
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
    ]
