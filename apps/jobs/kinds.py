from django.db import models


class JobKind(models.TextChoices):
    """Jobs by name, so that an app can set off work in one that it may not import."""

    PUSH_CONFIG = "push_config", "Push config"
    REPRICE = "reprice", "Reprice budgets"
    READ_ENGINES = "read_engines", "Read engines"
    PROVISION = "provision", "Provision"
    RECHECK_POOL = "recheck_pool", "Check a pool again"
    CHECK_TENANT = "check_tenant", "Check isolation"
    ROTATE_SALT = "rotate_salt", "Rotate salt"
    SYNC_SHARING = "sync_sharing", "Apply cache sharing"
    OFFBOARD = "offboard", "Offboard"
