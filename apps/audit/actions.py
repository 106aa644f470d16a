from django.db import models


class Action(models.TextChoices):
    """What can happen. The values are stored and hashed, so they never change."""

    # People
    SETUP_LINK_ISSUED = "person.setup_link_issued", "Issued a link for the first administrator"
    PERSON_CREATED = "person.created", "Added a person"
    SIGNED_IN = "person.signed_in", "Signed in"
    SIGN_IN_REFUSED = "person.sign_in_refused", "Refused a sign-in"
    PERSON_INVITED = "person.invited", "Invited a person"
    SIGN_IN_RESET = "person.sign_in_reset", "Reset a person's sign-in and issued a link"
    PASSWORD_RESET_REQUESTED = "person.password_reset_requested", "Asked for a link to reset a password"
    INVITATION_ACCEPTED = "person.invitation_accepted", "Accepted an invitation"
    IDENTITY_LINKED = "person.identity_linked", "Linked a single-sign-on identity"
    ROLES_CHANGED = "person.roles_changed", "Changed a person's roles"
    PASSWORD_CHANGED = "person.password_changed", "Changed a password"
    SECOND_FACTOR_ADDED = "person.second_factor_added", "Added a second factor"
    SECOND_FACTOR_REMOVED = "person.second_factor_removed", "Removed a second factor"
    RECOVERY_CODES_REPLACED = "person.recovery_codes_replaced", "Replaced their recovery codes"
    PERSON_DEACTIVATED = "person.deactivated", "Deactivated a person"
    PERSON_REACTIVATED = "person.reactivated", "Reactivated a person"
    ACCESS_RECOVERED = "person.access_recovered", "Issued a link to recover administrator access"
    SIGN_IN_POLICY_CHANGED = "sign_in.policy_changed", "Changed the sign-in policy"
    GROUP_MAPPED = "sign_in.group_mapped", "Mapped an identity-provider group"
    GROUP_UNMAPPED = "sign_in.group_unmapped", "Removed a group's mapping"
    TOKEN_CREATED = "token.created", "Created an API token"
    TOKEN_REVOKED = "token.revoked", "Revoked an API token"

    # Members
    MEMBER_SET = "member.set", "Added a member or changed their role"
    MEMBER_REMOVED = "member.removed", "Removed a member"
    OWNERSHIP_TRANSFERRED = "member.ownership_transferred", "Transferred ownership"

    # Jobs
    JOB_RETRIED = "job.retried", "Retried a job"

    # Catalogue
    DATA_CLASS_SAVED = "data_class.saved", "Saved a data class"
    MODEL_SAVED = "model.saved", "Changed a model"
    ACCELERATOR_SAVED = "accelerator.saved", "Saved an accelerator"
    POOL_REGISTERED = "pool.registered", "Registered a pool"
    POOL_CHANGED = "pool.changed", "Changed a pool"
    POOL_RETIRED = "pool.retired", "Retired a pool"
    ENGINE_READ = "pool.engine_read", "Read a change from an engine"
    ENGINE_KEY_SET = "pool.engine_key_set", "Set an engine's API key"
    RATE_SET = "rate.set", "Set a rate"

    # Requests
    REQUEST_DRAFTED = "request.drafted", "Saved a draft request"
    DRAFT_DISCARDED = "request.draft_discarded", "Discarded a draft request"
    REQUEST_SUBMITTED = "request.submitted", "Submitted a request"
    REQUEST_AMENDED = "request.amended", "Amended a request"
    REQUEST_WITHDRAWN = "request.withdrawn", "Withdrew a request"
    QUESTION_ASKED = "request.question_asked", "Asked about a request"
    QUESTION_ANSWERED = "request.question_answered", "Answered a question"
    APPROVAL_GIVEN = "request.approval_given", "Gave one of the approvals needed"
    REQUEST_APPROVED = "request.approved", "Approved a request"
    REQUEST_DENIED = "request.denied", "Denied a request"

    # Tenants
    TENANT_CREATED = "tenant.created", "Created a tenant"
    TENANT_CHANGED = "tenant.changed", "Changed a tenant's terms"
    TENANT_VERIFYING = "tenant.verifying", "Began to verify a tenant"
    TENANT_LIVE = "tenant.live", "Made a tenant live"
    TENANT_SUSPENDED = "tenant.suspended", "Suspended a tenant"
    TENANT_RESUMED = "tenant.resumed", "Resumed a tenant"
    TENANT_OFFBOARDED = "tenant.offboarded", "Offboarded a tenant"
    OFFBOARDING_CONFIRMED = "tenant.offboarding_confirmed", "Confirmed that keys and salt are gone"
    GRANT_OPENED = "grant.opened", "Opened a grant"
    GRANT_ENDED = "grant.ended", "Ended a grant"
    GRANT_STOP_SET = "grant.stop_set", "Set when a breach stops a grant"
    GRANT_STOP_LIFTED = "grant.stop_lifted", "Lifted the stop on a grant"
    KEY_SHORTENED = "key.shortened", "Shortened a key to the greatest age of its class"
    BUDGET_TOPPED_UP = "tenant.budget_topped_up", "Topped up a budget"

    # Policy
    SEPARATION_SET = "separation.set", "Kept two tenants apart"
    SEPARATION_LIFTED = "separation.lifted", "Lifted a separation"
    EXCEPTION_GRANTED = "exception.granted", "Granted an exception"
    EXCEPTION_WITHDRAWN = "exception.withdrawn", "Withdrew an exception"
    SHARING_PROPOSED = "sharing.proposed", "Proposed a sharing group"
    SHARING_CONSENTED = "sharing.consented", "Consented to a sharing group"
    SHARING_STARTED = "sharing.started", "Started a sharing group"
    SHARING_LEFT = "sharing.left", "Left a sharing group"
    SHARING_ENDED = "sharing.ended", "Ended a sharing group"

    # Salts
    ROTATION_WINDOW_SET = "salt.window_set", "Chose a rotation window"
    SALT_REQUESTED = "salt.requested", "Asked for a new salt"
    SALT_WRITTEN = "salt.written", "Wrote a salt to Vault"
    SALT_DESTROYED = "salt.destroyed", "Destroyed a salt"

    # Gateways
    KEY_CREATED = "key.created", "Created a key"
    KEY_REVOKED = "key.revoked", "Revoked a key"
    KEY_ROTATED = "key.rotated", "Rotated a key"
    VAULT_CREDENTIAL_REPLACED = "gateway.vault_credential_replaced", "Replaced the gateway's Vault credential"
    VAULT_CREDENTIAL_SEEN = "gateway.vault_credential_seen", "Saw a gateway use a new Vault credential"
    CONFIG_APPLIED = "gateway.config_applied", "Read a tenant's config back from the gateway"
    DRIFT_REPAIRED = "gateway.drift_repaired", "Repaired a gateway's config"
    GATEWAY_REGISTERED = "gateway.registered", "Registered a gateway"
    GATEWAY_CHANGED = "gateway.changed", "Changed a gateway"
    GATEWAY_UNREGISTERED = "gateway.unregistered", "Unregistered a gateway"
    MASTER_KEY_SET = "gateway.master_key_set", "Replaced a gateway's master key"
    LITELLM_UPDATED = "gateway.litellm_updated", "Changed a team or a key in LiteLLM"
    TEAMS_IMPORTED = "gateway.teams_imported", "Imported LiteLLM's teams as requests"
    KEY_ADOPTED = "key.adopted", "Adopted a key from LiteLLM"
    KEY_VOIDED = "key.voided", "Voided a key that the gateway did not take"
    KEY_LOST = "key.lost", "Found that a key was deleted in LiteLLM"

    # Isolation
    CHECK_REQUESTED = "check.requested", "Asked for a check"
    CHECK_RUN = "check.run", "Ran an isolation check"
    CHECK_ACCEPTED = "check.accepted", "Accepted an inconclusive check"
    CHECK_BASELINE_SET = "check.baseline_set", "Made a check run the baseline"
    CHECK_SCHEDULE_SET = "check.schedule_set", "Changed when and how checks run"
    BLIND_POOL_ACCEPTED = "check.pool_accepted", "Accepted that a pool's cache cannot be checked"
    BLIND_POOL_WITHDRAWN = "check.pool_acceptance_withdrawn", "Withdrew the acceptance of a pool's check"
    ADDRESSES_SET = "network.addresses_set", "Registered a pool's inter-node addresses"
    PROBE_TOKEN_ISSUED = "network.token_issued", "Issued a token for a network probe"
    NETWORK_PROBED = "network.probed", "Uploaded a network probe's result"
    DECLARATION_SIGNED = "declaration.signed", "Signed a statement about a pool"
    DECLARATION_WITHDRAWN = "declaration.withdrawn", "Withdrew a statement about a pool"
    DECLARATION_LAPSED = "declaration.lapsed", "Found that a statement about a pool has lapsed"
    NEIGHBOURS_STOPPED = "neighbours.stopped", "Stopped a load test of neighbours"
    NEIGHBOURS_TESTED = "neighbours.requested", "Asked for a load test of neighbours"

    # After go-live
    DUTY_ASSIGNED = "duty.assigned", "Named who is accountable for a recurring task"
    DUTY_DONE = "duty.done", "Recorded a recurring task as done"
    ACCESS_RECERTIFIED = "duty.access_recertified", "Recertified a tenant's access"
    RELEASE_NOTICED = "release.noticed", "Noticed an engine release"
    RELEASE_STAGED = "release.staged", "Read an engine release from a staging endpoint"
    RELEASE_REVIEWED = "release.reviewed", "Reviewed an engine release"
    EVIDENCE_REQUESTED = "evidence.requested", "Asked for an evidence pack"
    EVIDENCE_BUILT = "evidence.built", "Built an evidence pack"
    EVIDENCE_DOWNLOADED = "evidence.downloaded", "Downloaded an evidence pack"

    # Usage
    LOG_UPLOADED = "log.uploaded", "Uploaded a gateway log"
    LOG_IMPORTED = "log.imported", "Imported a gateway log"
    FIELD_MAP_SAVED = "log.field_map_saved", "Saved a field map"
    FIELD_MAP_REMOVED = "log.field_map_removed", "Removed a field map"
    ALIAS_SET = "log.alias_set", "Assigned a name in the logs to a tenant"
    ALIAS_REMOVED = "log.alias_removed", "Removed a tenant's alias"
    RETENTION_SET = "log.retention_set", "Set how long request records are kept"
    RECORDS_DROPPED = "log.records_dropped", "Dropped old request records"
    REBUILD_REQUESTED = "log.rebuild_requested", "Asked for roll-ups to be rebuilt"
    REQUEST_LOG_SEARCHED = "log.searched", "Searched the request log"
    ALERT_ACKNOWLEDGED = "alert.acknowledged", "Acknowledged an alert"

    # Chargeback
    BILLING_SETTINGS_CHANGED = "billing.settings_changed", "Changed the billing settings"
    BILLING_METHOD_SET = "billing.method_set", "Chose how a pool is charged"
    BILLING_CONTACT_SET = "billing.contact_set", "Changed a tenant's billing details"
    POOL_COST_SAVED = "billing.cost_saved", "Saved a pool's cost"
    POOL_COST_REMOVED = "billing.cost_removed", "Removed a pool's cost"
    MONTH_MODE_SET = "billing.month_mode_set", "Made a month showback or chargeback"
    MONTH_CLOSED = "billing.month_closed", "Closed a month"
    MONTH_REOPENED = "billing.month_reopened", "Reopened a month before issuing it"
    STATEMENTS_ISSUED = "billing.statements_issued", "Issued a month's statements"
    ADJUSTMENT_MADE = "billing.adjustment_made", "Made an adjustment"
    ADJUSTMENT_WITHDRAWN = "billing.adjustment_withdrawn", "Withdrew an adjustment"

    # The installation
    BACKED_UP = "installation.backed_up", "Took a backup"
    RESTORED = "installation.restored", "Restored a backup"
    KEYS_CONFIRMED = "installation.keys_confirmed", "Confirmed the keys of a restored installation"

    # The log itself, and imports
    AUDIT_HEAD_RESTARTED = "audit.head_restarted", "Began a new head file for the audit log"
    TENANTS_IMPORTED = "request.imported", "Imported a spreadsheet of tenants"
