from django.db import migrations

FORWARD = """
-- The lock makes a change wait for an issue that is under way, and then see it.
CREATE FUNCTION chargeback_require_unissued(month_id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT state FROM chargeback_month WHERE id = month_id FOR SHARE) = 'issued' THEN
        RAISE EXCEPTION 'An issued month and its statements cannot change.'
            USING ERRCODE = 'integrity_constraint_violation';
    END IF;
END $$;

CREATE FUNCTION chargeback_guard_month() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM chargeback_require_unissued(OLD.id);
    IF NEW.state = 'issued' AND (
        SELECT coalesce(sum(CASE WHEN kind IN ('recurring', 'one_time') THEN amount ELSE -amount END), 0)
        FROM chargeback_poolline WHERE month_id = NEW.id
    ) <> (SELECT coalesce(sum(total), 0) FROM chargeback_statement WHERE month_id = NEW.id) THEN
        RAISE EXCEPTION 'Statements and what is unallocated must add up to the pool costs.'
            USING ERRCODE = 'integrity_constraint_violation';
    END IF;
    RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
END $$;

CREATE FUNCTION chargeback_guard_part() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM chargeback_require_unissued(OLD.month_id), chargeback_require_unissued(NEW.month_id);
    RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
END $$;

CREATE FUNCTION chargeback_guard_line() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM chargeback_require_unissued(month_id) FROM chargeback_statement
    WHERE id IN (OLD.statement_id, NEW.statement_id);
    RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
END $$;

CREATE FUNCTION chargeback_guard_table() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM chargeback_require_unissued(id) FROM chargeback_month;
    RETURN NULL;
END $$;

CREATE TRIGGER frozen BEFORE UPDATE OR DELETE ON chargeback_month
    FOR EACH ROW EXECUTE FUNCTION chargeback_guard_month();
CREATE TRIGGER frozen BEFORE INSERT OR UPDATE OR DELETE ON chargeback_statement
    FOR EACH ROW EXECUTE FUNCTION chargeback_guard_part();
CREATE TRIGGER frozen BEFORE INSERT OR UPDATE OR DELETE ON chargeback_poolline
    FOR EACH ROW EXECUTE FUNCTION chargeback_guard_part();
CREATE TRIGGER frozen BEFORE INSERT OR UPDATE OR DELETE ON chargeback_line
    FOR EACH ROW EXECUTE FUNCTION chargeback_guard_line();
-- Truncating months or statements has to take these tables with it.
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON chargeback_line
    FOR EACH STATEMENT EXECUTE FUNCTION chargeback_guard_table();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON chargeback_poolline
    FOR EACH STATEMENT EXECUTE FUNCTION chargeback_guard_table();
"""

BACKWARD = """
DROP FUNCTION chargeback_guard_month, chargeback_guard_part, chargeback_guard_line, chargeback_guard_table,
    chargeback_require_unissued CASCADE
"""


class Migration(migrations.Migration):
    dependencies = [("chargeback", "0001_initial")]
    operations = [migrations.RunSQL(FORWARD, BACKWARD)]
