from django.db import models


class JobKind(models.TextChoices):
    """Jobs by name, so that an app can set off work in one that it may not import."""

    PUSH_CONFIG = "push_config", "Push config"
    UNREGISTER_GATEWAY = "unregister_gateway", "Unregister"
    REPRICE = "reprice", "Reprice budgets"
    READ_ENGINES = "read_engines", "Read engines"
    PROVISION = "provision", "Provision"
    RECHECK_POOL = "recheck_pool", "Admit endpoints"
    CHECK_TENANT = "check_tenant", "Check isolation"
    ROTATE_SALT = "rotate_salt", "Rotate salt"
    SYNC_SHARING = "sync_sharing", "Apply cache sharing"
    OFFBOARD = "offboard", "Offboard"
    CHECK_POOL = "check_pool", "Check a pool"
    TEST_NEIGHBOURS = "test_neighbours", "Load-test neighbours"
    IMPORT_LOG = "import_log", "Import a log"
    ASSIGN_USAGE = "assign_usage", "Assign waiting usage"
    REBUILD_ROLL_UPS = "rebuild_roll_ups", "Rebuild roll-ups"
    DROP_OLD_RECORDS = "drop_old_records", "Drop old request records"
    SEND_STATEMENTS = "send_statements", "Send statements"
    DESTROY_OLD_SALTS = "destroy_old_salts", "Destroy the salts from before a restore"
    DESTROY_ENGINE_KEYS = "destroy_engine_keys", "Destroy unused engine keys"
    BUILD_EVIDENCE = "build_evidence", "Build an evidence pack"
