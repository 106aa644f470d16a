from apps.monitoring.models.alerts import Alert, AlertKind
from apps.monitoring.models.engines import EngineState, PoolHour, Sample
from apps.monitoring.models.habits import Habit

__all__ = ["Alert", "AlertKind", "EngineState", "Habit", "PoolHour", "Sample"]
