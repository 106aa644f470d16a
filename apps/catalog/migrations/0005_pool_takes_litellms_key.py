from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("catalog", "0004_endpoint_admission")]

    operations = [
        migrations.AddField(
            model_name="pool", name="takes_litellms_key", field=models.BooleanField(default=False, editable=False)
        ),
    ]
