from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tenants", "0002_departures"),
    ]

    operations = [
        migrations.AddField(
            model_name="grant",
            name="stops_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
    ]
