from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.monitoring.api import alerts as alerts_api
from apps.monitoring.api import pools as pools_api
from apps.monitoring.views import alerts, pools

urlpatterns = [
    path("alerts/", alerts.AlertList.as_view(), name="alerts"),
    path("alerts/<int:pk>/", alerts.AlertDetail.as_view(), name="alert"),
    path("alerts/<int:pk>/acknowledge/", alerts.Acknowledge.as_view(), name="alert-acknowledge"),
    path("load/", pools.Overview.as_view(), name="load"),
    path("load/<slug:slug>/", pools.OnePool.as_view(), name="pool-load"),
]

router = SimpleRouter()
router.register("alerts", alerts_api.Alerts, basename="alert")
api_patterns = [
    *router.urls,
    path("load/", pools_api.Loads.as_view(), name="load"),
    path("load/<slug:slug>/", pools_api.OneLoad.as_view(), name="pool-load"),
    path("log-feeds/", pools_api.Feeds.as_view(), name="log-feeds"),
]
