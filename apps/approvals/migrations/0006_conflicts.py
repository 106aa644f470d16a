from django.db import migrations

FORWARD = """
CREATE OR REPLACE FUNCTION approvals_is_party(revision bigint, person bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (
        SELECT FROM approvals_revision reviewed
        JOIN approvals_accessrequest request ON request.id = reviewed.request_id
        WHERE reviewed.id = revision AND (
            person IN (request.requester_id, request.owner_id)
            OR person IN (SELECT author_id FROM approvals_revision WHERE request_id = request.id)
            OR person IN (SELECT user_id FROM tenants_membership WHERE tenant_id = request.tenant_id)
            OR person IN (
                SELECT user_id FROM tenants_departure
                WHERE tenant_id = request.tenant_id AND left_at > request.created_at - interval '30 days'
            )
        )
    )
$$;

CREATE FUNCTION approvals_is_nobodys(revision bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (
        SELECT FROM approvals_revision reviewed JOIN accounts_user author ON author.id = reviewed.author_id
        WHERE reviewed.id = revision AND author.email = 'command line'
    )
$$;

CREATE TRIGGER no_approval_for_nobody BEFORE INSERT ON approvals_approval
    FOR EACH ROW WHEN (approvals_is_nobodys(NEW.revision_id))
    EXECUTE FUNCTION approvals_refuse('A request in nobody''s name cannot be approved.');
"""


class Migration(migrations.Migration):
    dependencies = [("approvals", "0005_untouched_answers"), ("tenants", "0002_departures")]
    operations = [migrations.RunSQL([FORWARD], "DROP FUNCTION approvals_is_nobodys CASCADE")]
