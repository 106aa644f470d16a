from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Entry",
            fields=[
                ("number", models.BigIntegerField(primary_key=True, serialize=False)),
                ("time", models.DateTimeField(db_index=True)),
                ("actor", models.TextField()),
                ("actor_id", models.BigIntegerField(null=True)),
                ("action", models.CharField(db_index=True, max_length=60)),
                ("target", models.TextField()),
                ("target_type", models.CharField(max_length=60)),
                ("target_id", models.CharField(max_length=200)),
                ("tenant", models.CharField(blank=True, db_index=True, max_length=50)),
                ("details", models.JSONField(default=dict)),
                ("hash", models.CharField(max_length=64)),
            ],
            options={
                "verbose_name_plural": "entries",
                "ordering": ["-number"],
                "indexes": [models.Index(fields=["target_type", "target_id"], name="audit_entry_target__17a98b_idx")],
            },
        ),
    ]
