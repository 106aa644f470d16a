import uuid

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("tenants", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="CacheScope",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("unadopted", models.BooleanField(default=False)),
                (
                    "window_day",
                    models.PositiveSmallIntegerField(
                        blank=True,
                        choices=[
                            (0, "Monday"),
                            (1, "Tuesday"),
                            (2, "Wednesday"),
                            (3, "Thursday"),
                            (4, "Friday"),
                            (5, "Saturday"),
                            (6, "Sunday"),
                        ],
                        null=True,
                    ),
                ),
                (
                    "window_hour",
                    models.PositiveSmallIntegerField(
                        default=2, validators=[django.core.validators.MaxValueValidator(23)]
                    ),
                ),
                ("rotates_at", models.DateTimeField(blank=True, null=True)),
                (
                    "group",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="scope",
                        to="tenants.sharinggroup",
                    ),
                ),
                (
                    "tenant",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="own_scope",
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="SaltVersion",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("number", models.PositiveIntegerField(null=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("in_use", "In Use"),
                            ("retired", "Retired"),
                            ("destroyed", "Destroyed"),
                        ],
                        default="pending",
                        max_length=10,
                    ),
                ),
                ("requested_by", models.TextField()),
                ("reason", models.TextField(max_length=2000)),
                ("ticket", models.CharField(blank=True, max_length=100)),
                ("requested_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("written_at", models.DateTimeField(null=True)),
                ("destroyed_at", models.DateTimeField(null=True)),
                (
                    "scope",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="versions", to="salts.cachescope"
                    ),
                ),
            ],
            options={
                "ordering": ["-requested_at"],
            },
        ),
        migrations.AddConstraint(
            model_name="cachescope",
            constraint=models.CheckConstraint(
                condition=models.Q(("tenant", None), ("group", None), _connector="OR"), name="scope_covers_one_thing"
            ),
        ),
        migrations.AddConstraint(
            model_name="cachescope",
            constraint=models.UniqueConstraint(
                fields=("tenant", "group", "unadopted"), name="one_canary", nulls_distinct=False
            ),
        ),
        migrations.AddConstraint(
            model_name="saltversion",
            constraint=models.UniqueConstraint(fields=("scope", "number"), name="one_row_a_salt"),
        ),
        migrations.AddConstraint(
            model_name="saltversion",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state__in", ["pending", "in_use"])),
                fields=("scope", "state"),
                name="one_salt_pending_and_one_in_use",
            ),
        ),
    ]
