from django.db import migrations

FORWARD = """
CREATE FUNCTION chargeback_require_lines_add_up() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (
        SELECT FROM chargeback_statement AS statement
        LEFT JOIN chargeback_line AS line ON line.statement_id = statement.id
        WHERE statement.month_id = NEW.id
        GROUP BY statement.id HAVING statement.total <> coalesce(sum(line.amount), 0)
    ) THEN
        RAISE EXCEPTION 'The lines of a statement must add up to its total.'
            USING ERRCODE = 'integrity_constraint_violation';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER lines_add_up BEFORE UPDATE ON chargeback_month
    FOR EACH ROW WHEN (NEW.state = 'issued') EXECUTE FUNCTION chargeback_require_lines_add_up();
"""

BACKWARD = "DROP FUNCTION chargeback_require_lines_add_up CASCADE"


class Migration(migrations.Migration):
    dependencies = [("chargeback", "0002_frozen")]
    operations = [migrations.RunSQL(FORWARD, BACKWARD)]
