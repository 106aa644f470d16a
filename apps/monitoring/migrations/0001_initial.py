import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("catalog", "0001_initial"),
        ("tenants", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="EngineState",
            fields=[
                (
                    "endpoint",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="scrape",
                        serialize=False,
                        to="catalog.endpoint",
                    ),
                ),
                ("figures", models.JSONField(null=True)),
                ("read_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Habit",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tenant", "hour", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("tenant", models.TextField()),
                ("hour", models.DateTimeField(db_index=True)),
                ("calls", models.BigIntegerField()),
                ("salted", models.BigIntegerField()),
                ("denied", models.BigIntegerField()),
                ("clipped", models.BigIntegerField()),
                ("prompt_tokens", models.BigIntegerField()),
                ("hit_tokens", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Sample",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True)),
                ("prompt_tokens", models.BigIntegerField()),
                ("open_calls", models.IntegerField()),
                (
                    "endpoint",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="catalog.endpoint"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("budget", "Budget"),
                            ("objective", "TTFT objective"),
                            ("slowdown", "Sudden slowdown"),
                            ("feed", "Log feed"),
                            ("bypass", "Traffic round the gateway"),
                            ("probing", "Signs of probing"),
                        ],
                        max_length=12,
                    ),
                ),
                ("subject", models.CharField(max_length=100)),
                ("title", models.TextField()),
                ("advice", models.TextField()),
                ("evidence", models.JSONField()),
                ("memo", models.JSONField(default=dict)),
                ("raised_at", models.DateTimeField()),
                ("last_seen_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                ("acknowledged_at", models.DateTimeField(blank=True, null=True)),
                ("note", models.TextField(blank=True)),
                (
                    "acknowledged_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "pool",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="catalog.pool",
                    ),
                ),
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
                "ordering": ["-pk"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("ended_at", None)), fields=("kind", "subject"), name="one_alert_an_episode"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="PoolHour",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("hour", models.DateTimeField(db_index=True)),
                ("since", models.DateTimeField()),
                ("readings", models.IntegerField(default=0)),
                ("running_sum", models.FloatField(default=0)),
                ("waiting_sum", models.FloatField(default=0)),
                ("waiting_peak", models.IntegerField(default=0)),
                ("kv_readings", models.IntegerField(default=0)),
                ("kv_sum", models.FloatField(default=0)),
                ("kv_peak", models.FloatField(null=True)),
                ("prompt_tokens", models.BigIntegerField(default=0)),
                ("output_tokens", models.BigIntegerField(default=0)),
                ("cache_queries", models.BigIntegerField(default=0)),
                ("cache_hits", models.BigIntegerField(default=0)),
                ("preemptions", models.BigIntegerField(default=0)),
                ("extra_choices", models.BigIntegerField(default=0)),
                ("restarts", models.IntegerField(default=0)),
                ("probe_tokens", models.BigIntegerField(default=0)),
                ("carried_tokens", models.BigIntegerField(default=0)),
                (
                    "pool",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="catalog.pool"),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("pool", "hour"), name="one_row_a_pool_hour")],
            },
        ),
    ]
