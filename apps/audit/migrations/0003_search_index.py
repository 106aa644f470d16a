import django.contrib.postgres.indexes
import django.db.models.functions.comparison
import django.db.models.functions.text
from django.contrib.postgres.operations import TrigramExtension
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0002_append_only"),
    ]

    operations = [
        # A trusted extension, so the owner of the database may add it.
        TrigramExtension(),
        migrations.AddIndex(
            model_name="entry",
            index=django.contrib.postgres.indexes.GinIndex(
                django.contrib.postgres.indexes.OpClass(
                    django.db.models.functions.text.Upper(
                        django.db.models.functions.text.Concat(
                            "actor",
                            models.Value(" "),
                            "action",
                            models.Value(" "),
                            "target",
                            models.Value(" "),
                            "tenant",
                            models.Value(" "),
                            django.db.models.functions.comparison.Cast("details", models.TextField()),
                            output_field=models.TextField(),
                        )
                    ),
                    name="gin_trgm_ops",
                ),
                name="audit_entry_search",
            ),
        ),
    ]
