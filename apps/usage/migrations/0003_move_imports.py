"""Hands models over to the app `imports`, with their rows."""

from django.db import migrations

MODELS = ["alias", "badline", "stagedbatch", "logimport", "savedmap", "sourcehour", "twin"]
RELABEL = "UPDATE django_content_type SET app_label = %s WHERE app_label = %s AND model = ANY(%s)"


class Migration(migrations.Migration):
    dependencies = [("usage", "0002_record_endpoint"), ("contenttypes", "0002_remove_content_type_name")]

    operations = [
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    f"ALTER TABLE usage_{model} RENAME TO imports_{model}",
                    f"ALTER TABLE imports_{model} RENAME TO usage_{model}",
                )
                for model in MODELS
            ],
            state_operations=[migrations.DeleteModel(model) for model in MODELS],
        ),
        migrations.RunSQL([(RELABEL, ["imports", "usage", MODELS])], [(RELABEL, ["usage", "imports", MODELS])]),
    ]
