from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0002_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="pool",
            name="retired_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
    ]
