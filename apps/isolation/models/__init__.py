from apps.isolation.models.checks import CheckRun
from apps.isolation.models.runs import Depth, PoolAcceptance, PoolRun
from apps.isolation.models.schedule import Schedule

__all__ = ["CheckRun", "Depth", "PoolAcceptance", "PoolRun", "Schedule"]
