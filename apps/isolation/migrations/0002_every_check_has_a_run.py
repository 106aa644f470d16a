from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("isolation", "0001_initial")]

    operations = [
        migrations.AlterField(
            model_name="checkrun",
            name="run",
            field=models.ForeignKey(on_delete=models.PROTECT, related_name="checks", to="isolation.poolrun"),
        ),
    ]
