from django.urls import include, path
from rest_framework.routers import SimpleRouter

from apps.isolation.api import (
    Checks,
    CheckSchedule,
    Declarations,
    Faults,
    LoadTests,
    Network,
    ProbeUpload,
    Proofs,
    Runs,
)
from apps.isolation.views import checks, pool_evidence

router = SimpleRouter(use_regex_path=False)
router.register("tenants/<slug:slug>/checks", Checks, basename="check")
router.register("proofs", Proofs, basename="proof")
router.register("proofs/<slug:slug>/runs", Runs, basename="proof-run")
router.register("proofs/<slug:slug>/faults", Faults, basename="fault")


_pool_pages = [
    path("network/", pool_evidence.NetworkTab.as_view(), name="pool-network"),
    path("network/addresses/", pool_evidence.SetAddresses.as_view(), name="network-addresses"),
    path("network/command/<slug:vantage>/", pool_evidence.IssueCommand.as_view(), name="network-command"),
    path("network/probes/<int:pk>/", pool_evidence.ProbeDetail.as_view(), name="network-probe"),
    path("declarations/", pool_evidence.DeclarationsTab.as_view(), name="pool-declarations"),
    path("declarations/sign/<slug:topic>/", pool_evidence.SignDeclaration.as_view(), name="declaration-sign"),
    path("declarations/<int:pk>/withdraw/", pool_evidence.WithdrawDeclaration.as_view(), name="declaration-withdraw"),
    path("load-tests/", pool_evidence.NeighboursTab.as_view(), name="pool-neighbours"),
    path("load-tests/new/", pool_evidence.PlanTest.as_view(), name="load-test-plan"),
    path("load-tests/<int:pk>/", pool_evidence.LoadTestDetail.as_view(), name="load-test"),
    path("load-tests/<int:pk>/stop/", pool_evidence.StopTest.as_view(), name="load-test-stop"),
]

_pool_router = SimpleRouter(use_regex_path=False)
_pool_router.register("declarations", Declarations, basename="declaration")
_pool_router.register("load-tests", LoadTests, basename="load-test")
_pool_api = [
    *_pool_router.urls,
    path("network/", Network.as_view({"get": "outline", "put": "replace_addresses"}), name="pool-network"),
    path("network/tokens/", Network.as_view({"post": "issue"}), name="probe-tokens"),
    path("network/probes/", Network.as_view({"get": "list"}), name="network-probes"),
]

urlpatterns = [
    path("tenants/<slug:slug>/checks/new/", checks.RequestCheck.as_view(), name="check-request"),
    path("tenants/<slug:slug>/checks/<int:pk>/", checks.CheckDetail.as_view(), name="check"),
    path("tenants/<slug:slug>/checks/<int:pk>/accept/", checks.AcceptCheck.as_view(), name="check-accept"),
    path("proof/", checks.ProofList.as_view(), name="proofs"),
    path("proof/schedule/", checks.EditSchedule.as_view(), name="proof-schedule"),
    path("proof/pools/<slug:slug>/", checks.PoolProof.as_view(), name="proof"),
    path("proof/pools/<slug:slug>/accept/", checks.AcceptPool.as_view(), name="proof-accept"),
    path("proof/pools/<slug:slug>/withdraw/", checks.WithdrawAcceptance.as_view(), name="proof-withdraw"),
    path("proof/pools/<slug:slug>/runs/new/", checks.StartRun.as_view(), name="proof-start"),
    path("proof/pools/<slug:slug>/runs/<int:pk>/", checks.RunDetail.as_view(), name="proof-run"),
    path("proof/pools/<slug:slug>/runs/<int:pk>/samples/", checks.Samples.as_view(), name="proof-samples"),
    path("proof/pools/<slug:slug>/runs/<int:pk>/baseline/", checks.SetBaseline.as_view(), name="proof-baseline"),
    path("proof/pools/<slug:slug>/runs/<int:pk>/accept/", checks.AcceptEndpoints.as_view(), name="proof-run-accept"),
    path("proof/pools/<slug:slug>/faults/<int:pk>/", checks.FaultDetail.as_view(), name="fault"),
    path("pools/<slug:slug>/", include(_pool_pages)),
]

api_patterns = [
    *router.urls,
    path("check-schedule/", CheckSchedule.as_view(), name="check-schedule"),
    path("pools/<slug:slug>/", include(_pool_api)),
    path("network-probe/", ProbeUpload.as_view(), name="probing"),
]
