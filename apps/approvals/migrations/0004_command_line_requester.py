from django.db import migrations

# It skips the update and does not raise, so the service that tried reports that nothing was changed.
FORWARD = """
CREATE FUNCTION approvals_skip_update() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RETURN NULL;
END $$;

CREATE TRIGGER command_line_stays_deactivated BEFORE UPDATE ON accounts_user
    FOR EACH ROW WHEN (OLD.email = 'command line' AND (NEW.is_active OR NEW.email <> OLD.email))
    EXECUTE FUNCTION approvals_skip_update();
"""


class Migration(migrations.Migration):
    dependencies = [("approvals", "0003_guards")]
    operations = [migrations.RunSQL([FORWARD], "DROP FUNCTION approvals_skip_update CASCADE")]
