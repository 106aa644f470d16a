import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0006_gateway"),
        ("gateways", "0003_embedded_litellm"),
    ]

    operations = [
        # Django fills in the default where there was no gateway.
        migrations.AlterField(
            model_name="key",
            name="gateway",
            field=models.ForeignKey(
                default="builtin",
                on_delete=django.db.models.deletion.PROTECT,
                related_name="keys",
                to="catalog.gateway",
            ),
        ),
        # Their rows have been copied to the apps that now have them.
        migrations.DeleteModel(name="Adoption"),
        migrations.DeleteModel(name="LiteLLM"),
        migrations.DeleteModel(name="Gateway"),
    ]
