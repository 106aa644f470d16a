from django.db import migrations

FORWARD = """
CREATE FUNCTION approvals_refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '%', TG_ARGV[0] USING ERRCODE = 'integrity_constraint_violation';
END $$;

CREATE FUNCTION approvals_is_party(revision bigint, person bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (
        SELECT FROM approvals_revision reviewed
        JOIN approvals_accessrequest request ON request.id = reviewed.request_id
        WHERE reviewed.id = revision AND (
            person IN (request.requester_id, request.owner_id)
            OR person IN (SELECT author_id FROM approvals_revision WHERE request_id = request.id)
            OR person IN (SELECT user_id FROM tenants_membership WHERE tenant_id = request.tenant_id AND role = 'owner')
        )
    )
$$;

CREATE TRIGGER no_self_approval BEFORE INSERT ON approvals_approval
    FOR EACH ROW WHEN (approvals_is_party(NEW.revision_id, NEW.reviewer_id))
    EXECUTE FUNCTION approvals_refuse('Nobody approves their own request.');

-- Without these, a self-approval could be made in two steps.
CREATE TRIGGER approval_is_frozen BEFORE UPDATE OR DELETE ON approvals_approval
    FOR EACH ROW EXECUTE FUNCTION approvals_refuse('An approval cannot be changed.');
CREATE TRIGGER submitted_revision_is_frozen BEFORE UPDATE OR DELETE ON approvals_revision
    FOR EACH ROW WHEN (OLD.submitted_at IS NOT NULL)
    EXECUTE FUNCTION approvals_refuse('A submitted revision cannot be changed.');
CREATE TRIGGER parties_are_frozen BEFORE UPDATE ON approvals_accessrequest
    FOR EACH ROW WHEN ((OLD.requester_id, OLD.owner_id) <> (NEW.requester_id, NEW.owner_id))
    EXECUTE FUNCTION approvals_refuse('A request cannot change hands.');
"""


class Migration(migrations.Migration):
    dependencies = [("approvals", "0002_initial")]
    operations = [migrations.RunSQL([FORWARD], "DROP FUNCTION approvals_refuse, approvals_is_party CASCADE")]
