import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("catalog", "0001_initial"),
        ("gateways", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="pool",
            name="gateway",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="pools",
                to="gateways.litellm",
            ),
        ),
        migrations.AddField(
            model_name="endpoint",
            name="pool",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="endpoints", to="catalog.pool"
            ),
        ),
        migrations.AddField(
            model_name="rate",
            name="pool",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="rates", to="catalog.pool"
            ),
        ),
        migrations.AddField(
            model_name="servedmodel",
            name="cleared_for",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="catalog.dataclass",
                verbose_name="cleared up to",
            ),
        ),
        migrations.AddField(
            model_name="rate",
            name="model",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="catalog.servedmodel",
            ),
        ),
        migrations.AddField(
            model_name="pool",
            name="served_models",
            field=models.ManyToManyField(blank=True, related_name="pools", to="catalog.servedmodel"),
        ),
        migrations.AddConstraint(
            model_name="rate",
            constraint=models.UniqueConstraint(
                fields=("pool", "model", "starts_on"), name="one_rate_a_day", nulls_distinct=False
            ),
        ),
        migrations.AddConstraint(
            model_name="rate",
            constraint=models.CheckConstraint(
                condition=models.Q(("cached_input__gte", 0), ("input__gte", 0), ("output__gte", 0)),
                name="rate_is_not_negative",
            ),
        ),
    ]
