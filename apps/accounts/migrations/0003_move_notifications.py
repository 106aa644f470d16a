"""Hands models over to the app `notifications`, with their rows."""

from django.db import migrations

MODELS = ["email", "notification"]
RELABEL = "UPDATE django_content_type SET app_label = %s WHERE app_label = %s AND model = ANY(%s)"


class Migration(migrations.Migration):
    dependencies = [("accounts", "0002_groups_withheld"), ("contenttypes", "0002_remove_content_type_name")]

    operations = [
        migrations.RenameIndex(
            "Email", old_name="accounts_em_state_459b1e_idx", new_name="notificatio_state_c4b5f5_idx"
        ),
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunSQL(
                    f"ALTER TABLE accounts_{model} RENAME TO notifications_{model}",
                    f"ALTER TABLE notifications_{model} RENAME TO accounts_{model}",
                )
                for model in MODELS
            ],
            state_operations=[migrations.DeleteModel(model) for model in MODELS],
        ),
        migrations.RunSQL(
            [(RELABEL, ["notifications", "accounts", MODELS])], [(RELABEL, ["accounts", "notifications", MODELS])]
        ),
    ]
