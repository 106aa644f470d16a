import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Parcel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("lines", models.BinaryField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Progress",
            fields=[
                (
                    "log",
                    models.CharField(
                        choices=[("audit", "Audit"), ("requests", "Requests")],
                        max_length=10,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("sent_up_to", models.PositiveBigIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
            ],
        ),
    ]
