from apps.chargeback.models.adjustments import Adjustment
from apps.chargeback.models.months import Month, MonthState, PoolLine
from apps.chargeback.models.pools import PoolCost, PoolMethod
from apps.chargeback.models.settings import BillingBasis, BillingDetails, BillingSettings, Epoch
from apps.chargeback.models.statements import Delivery, Line, Statement

__all__ = [
    "Adjustment",
    "BillingBasis",
    "BillingDetails",
    "BillingSettings",
    "Delivery",
    "Epoch",
    "Line",
    "Month",
    "MonthState",
    "PoolCost",
    "PoolLine",
    "PoolMethod",
    "Statement",
]
