from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("operations", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="evidencepack",
            name="public_key",
            field=models.TextField(blank=True),
        ),
    ]
