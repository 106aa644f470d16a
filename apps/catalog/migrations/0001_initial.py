from decimal import Decimal

import django.contrib.postgres.fields
import django.core.validators
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Accelerator",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True)),
                ("node", models.CharField(max_length=100)),
                ("gpu_model", models.CharField(max_length=100, verbose_name="GPU model")),
                (
                    "count",
                    models.PositiveSmallIntegerField(
                        validators=[django.core.validators.MinValueValidator(1)], verbose_name="number of GPUs"
                    ),
                ),
                (
                    "memory_gb",
                    models.PositiveSmallIntegerField(
                        validators=[django.core.validators.MinValueValidator(1)], verbose_name="memory of each, in GB"
                    ),
                ),
                (
                    "mig_profile",
                    models.CharField(
                        blank=True,
                        max_length=20,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^([1-47])g\\.(\\d+)gb\\Z", "Write it as NVIDIA does, such as 3g.40gb."
                            )
                        ],
                        verbose_name="MIG profile",
                    ),
                ),
            ],
            options={
                "ordering": ["node", "name"],
            },
        ),
        migrations.CreateModel(
            name="DataClass",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "slug",
                    models.CharField(
                        max_length=50,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[a-z0-9]+(-[a-z0-9]+)*\\Z",
                                "Use lower-case letters and digits, with single hyphens between them.",
                            )
                        ],
                        verbose_name="short name",
                    ),
                ),
                ("name", models.CharField(max_length=50, unique=True)),
                (
                    "description",
                    models.TextField(help_text="Owners read this when they choose a class.", max_length=500),
                ),
                (
                    "examples",
                    models.TextField(
                        blank=True,
                        help_text="One a line. An owner who ticks one of these on the request form is given this class.",
                        max_length=2000,
                        verbose_name="kinds of data",
                    ),
                ),
                ("rank", models.PositiveSmallIntegerField(help_text="Higher is more sensitive.", unique=True)),
                (
                    "weakest_boundary",
                    models.CharField(
                        choices=[
                            ("shared_process", "Shared process"),
                            ("own_process", "Own process"),
                            ("mig_slice", "MIG slice"),
                            ("own_gpu", "Own GPU"),
                            ("own_host", "Own host"),
                        ],
                        max_length=20,
                        verbose_name="weakest boundary allowed",
                    ),
                ),
                ("needs_tee", models.BooleanField(default=False, verbose_name="needs confidential computing (a TEE)")),
                (
                    "may_share_cache",
                    models.BooleanField(default=False, verbose_name="may share a cache with other tenants"),
                ),
                (
                    "max_salt_age_days",
                    models.PositiveIntegerField(
                        default=90,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(3650),
                        ],
                        verbose_name="greatest salt age, in days",
                    ),
                ),
                (
                    "max_key_age_days",
                    models.PositiveIntegerField(
                        default=365,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(3650),
                        ],
                        verbose_name="greatest key age, in days",
                    ),
                ),
                (
                    "grant_term_days",
                    models.PositiveIntegerField(
                        default=365,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(3650),
                        ],
                        verbose_name="grant term, in days",
                    ),
                ),
                (
                    "approvers",
                    models.PositiveSmallIntegerField(
                        choices=[(1, "One"), (2, "Two")], default=1, verbose_name="approvers needed"
                    ),
                ),
                (
                    "suspend_on_failed_check",
                    models.BooleanField(default=False, verbose_name="a failed check suspends the tenant"),
                ),
                (
                    "needs_network_probe",
                    models.BooleanField(
                        default=False,
                        help_text="An operator shows that the engines are closed to a tenant-side host, and open to monitoring.",
                        verbose_name="needs a network probe of the pool before going live",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "data classes",
                "ordering": ["rank"],
            },
        ),
        migrations.CreateModel(
            name="Endpoint",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("url", models.CharField(max_length=300, unique=True, verbose_name="URL")),
                ("facts", models.JSONField()),
                ("read_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("error", models.TextField(blank=True)),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Rate",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("starts_on", models.DateField()),
                (
                    "input",
                    models.DecimalField(
                        decimal_places=6,
                        max_digits=12,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                        verbose_name="input",
                    ),
                ),
                (
                    "cached_input",
                    models.DecimalField(
                        decimal_places=6,
                        max_digits=12,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                        verbose_name="cached input",
                    ),
                ),
                (
                    "output",
                    models.DecimalField(
                        decimal_places=6,
                        max_digits=12,
                        validators=[django.core.validators.MinValueValidator(Decimal("0"))],
                        verbose_name="output",
                    ),
                ),
            ],
            options={
                "ordering": ["-starts_on", "pk"],
            },
        ),
        migrations.CreateModel(
            name="ServedModel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200, unique=True)),
                ("revision", models.CharField(blank=True, max_length=100)),
                ("licence", models.CharField(blank=True, max_length=100)),
                ("retires_on", models.DateField(blank=True, null=True)),
            ],
            options={
                "verbose_name": "model",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Pool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "slug",
                    models.CharField(
                        max_length=50,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[a-z0-9]+(-[a-z0-9]+)*\\Z",
                                "Use lower-case letters and digits, with single hyphens between them.",
                            )
                        ],
                        verbose_name="short name",
                    ),
                ),
                ("name", models.CharField(max_length=100, unique=True)),
                (
                    "boundary",
                    models.CharField(
                        choices=[
                            ("shared_process", "Shared process"),
                            ("own_process", "Own process"),
                            ("mig_slice", "MIG slice"),
                            ("own_gpu", "Own GPU"),
                            ("own_host", "Own host"),
                        ],
                        max_length=20,
                    ),
                ),
                ("tee", models.BooleanField(default=False, verbose_name="runs in confidential computing (a TEE)")),
                (
                    "extra_fields",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.CharField(max_length=100), blank=True, default=list, size=None
                    ),
                ),
                ("engine_key_version", models.PositiveIntegerField(blank=True, null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("accelerators", models.ManyToManyField(blank=True, related_name="pools", to="catalog.accelerator")),
            ],
            options={
                "ordering": ["name"],
            },
        ),
    ]
