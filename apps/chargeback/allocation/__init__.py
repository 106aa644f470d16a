"""Who pays what. Nothing here reads the database or the clock."""

from apps.chargeback.allocation.facts import Cost, Period, Plan, PoolFacts, Use
from apps.chargeback.allocation.methods import allocate
from apps.chargeback.allocation.results import Allocation, Charge, PoolAmount

__all__ = ["Allocation", "Charge", "Cost", "Period", "Plan", "PoolAmount", "PoolFacts", "Use", "allocate"]
