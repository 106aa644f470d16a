from django.urls import include, path
from rest_framework.routers import SimpleRouter

from apps.isolation.surroundings.api.declarations import Declarations
from apps.isolation.surroundings.api.neighbours import LoadTests
from apps.isolation.surroundings.api.network import Network
from apps.isolation.surroundings.api.probing import Probing
from apps.isolation.surroundings.views import declarations, neighbours, network

_pages = [
    path("network/", network.Network.as_view(), name="pool-network"),
    path("network/addresses/", network.SetAddresses.as_view(), name="network-addresses"),
    path("network/command/<slug:vantage>/", network.IssueCommand.as_view(), name="network-command"),
    path("network/probes/<int:pk>/", network.ProbeDetail.as_view(), name="network-probe"),
    path("declarations/", declarations.Declarations.as_view(), name="pool-declarations"),
    path("declarations/sign/<slug:topic>/", declarations.Sign.as_view(), name="declaration-sign"),
    path("declarations/<int:pk>/withdraw/", declarations.Withdraw.as_view(), name="declaration-withdraw"),
    path("load-tests/", neighbours.Neighbours.as_view(), name="pool-neighbours"),
    path("load-tests/new/", neighbours.PlanTest.as_view(), name="load-test-plan"),
    path("load-tests/<int:pk>/", neighbours.LoadTestDetail.as_view(), name="load-test"),
    path("load-tests/<int:pk>/stop/", neighbours.StopTest.as_view(), name="load-test-stop"),
]
urlpatterns = [path("pools/<slug:slug>/", include(_pages))]

router = SimpleRouter(use_regex_path=False)
router.register("declarations", Declarations, basename="declaration")
router.register("load-tests", LoadTests, basename="load-test")
_api = [
    *router.urls,
    path("network/", Network.as_view({"get": "outline", "put": "replace_addresses"}), name="pool-network"),
    path("network/tokens/", Network.as_view({"post": "issue"}), name="probe-tokens"),
    path("network/probes/", Network.as_view({"get": "list"}), name="network-probes"),
]
api_patterns = [
    path("pools/<slug:slug>/", include(_api)),
    path("network-probe/", Probing.as_view(), name="probing"),
]
