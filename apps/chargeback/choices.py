from django.db import models


class Category(models.TextChoices):
    ACCELERATORS = "accelerators"
    INFRASTRUCTURE = "infrastructure"
    STAFF = "staff", "Staff and support"
    OTHER = "other"


class Basis(models.TextChoices):
    HOURLY = "hourly", "By the hour, for each accelerator"
    MONTHLY = "monthly", "By the month"
    ONE_TIME = "one_time", "Once, spread over months"


class Method(models.TextChoices):
    RATE_CARD = "rate_card", "Rate card"
    COST_RECOVERY = "cost_recovery", "Cost recovery"
    DEDICATED = "dedicated"


class Idle(models.TextChoices):
    KEPT = "kept", "Kept by the platform"
    SPREAD = "spread", "Spread over the tenants by their use"


class LineKind(models.TextChoices):
    """What a statement's line is for, in the order of a statement."""

    INPUT = "input", "Input tokens"
    CACHED = "cached", "Cached input tokens"
    OUTPUT = "output", "Output tokens"
    TRUE_UP = "true_up", "True-up to cost"
    DEDICATED = "dedicated", "Dedicated pool"
    MANUAL = "manual", "Credit or correction"


# In the order of `Use.tokens`, and of prices and weights.
TOKEN_KINDS = (LineKind.INPUT, LineKind.CACHED, LineKind.OUTPUT)


class PoolLineKind(models.TextChoices):
    """A pool's costs, and the reasons for which a part of them is on no statement."""

    RECURRING = "recurring", "Recurring cost"
    ONE_TIME = "one_time", "One-time cost"
    IDLE = "idle", "Idle capacity"
    SHORTFALL = "shortfall", "Shortfall or surplus at rates"
    UNATTRIBUTED = "unattributed", "Unattributed use"
    MANUAL = "manual", "Credits and corrections"


COST_KINDS = (PoolLineKind.RECURRING, PoolLineKind.ONE_TIME)
