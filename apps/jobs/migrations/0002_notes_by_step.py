from django.db import migrations, models

# The steps of each kind in 0.1.0, in the order in which their notes were listed. Later steps do not belong here.
STEPS = {
    "assign_usage": ["count"],
    "build_evidence": ["build"],
    "check_pool": ["check"],
    "check_tenant": ["check"],
    "drop_old_records": ["drop"],
    "import_log": ["store"],
    "offboard": ["drop_keys", "destroy"],
    "provision": ["write", "push", "read_back", "check", "go_live"],
    "push_config": ["push"],
    "read_engines": ["read"],
    "rebuild_roll_ups": ["rebuild"],
    "reprice": ["reprice"],
    "rotate_salt": ["write", "push", "serve", "check", "destroy"],
    "send_statements": ["send"],
    "sync_sharing": ["serve", "retire"],
    "test_neighbours": ["send"],
    "unregister_gateway": ["release", "destroy"],
}

# This kind checked a whole pool, and now only admits its endpoints.
RECHECKS_WERE_CHECKS = """
    UPDATE jobs_job SET kind = 'check_pool', arguments = '{"occasion": "Its endpoints changed"}' || arguments
    WHERE kind = 'recheck_pool'
"""
NAME_THE_NOTES = """
    UPDATE jobs_job SET notes = (
        SELECT coalesce(jsonb_object_agg((%s::text[])[number], note), '{}')
        FROM jsonb_array_elements(notes) WITH ORDINALITY AS done (note, number)
    ) WHERE kind = %s
"""


class Migration(migrations.Migration):
    dependencies = [("jobs", "0001_initial")]

    operations = [
        migrations.AlterField(model_name="job", name="notes", field=models.JSONField(default=dict)),
        migrations.RunSQL(RECHECKS_WERE_CHECKS),
        migrations.RunSQL([(NAME_THE_NOTES, [steps, kind]) for kind, steps in STEPS.items()]),
    ]
