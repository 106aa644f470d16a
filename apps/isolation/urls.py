from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.isolation.api.checks import Checks
from apps.isolation.api.proofs import CheckSchedule, Faults, Proofs, Runs
from apps.isolation.views import checks, pool, proofs, runs

urlpatterns = [
    path("tenants/<slug:slug>/checks/new/", checks.RequestCheck.as_view(), name="check-request"),
    path("tenants/<slug:slug>/checks/<int:pk>/", checks.CheckDetail.as_view(), name="check"),
    path("tenants/<slug:slug>/checks/<int:pk>/accept/", checks.AcceptCheck.as_view(), name="check-accept"),
    path("proof/", proofs.ProofList.as_view(), name="proofs"),
    path("proof/schedule/", proofs.EditSchedule.as_view(), name="proof-schedule"),
    path("proof/pools/<slug:slug>/", pool.PoolProof.as_view(), name="proof"),
    path("proof/pools/<slug:slug>/accept/", pool.AcceptPool.as_view(), name="proof-accept"),
    path("proof/pools/<slug:slug>/withdraw/", pool.WithdrawAcceptance.as_view(), name="proof-withdraw"),
    path("proof/pools/<slug:slug>/runs/new/", pool.StartRun.as_view(), name="proof-start"),
    path("proof/pools/<slug:slug>/runs/<int:pk>/", runs.RunDetail.as_view(), name="proof-run"),
    path("proof/pools/<slug:slug>/runs/<int:pk>/samples/", runs.Samples.as_view(), name="proof-samples"),
    path("proof/pools/<slug:slug>/runs/<int:pk>/baseline/", runs.SetBaseline.as_view(), name="proof-baseline"),
    path("proof/pools/<slug:slug>/runs/<int:pk>/accept/", runs.AcceptEndpoints.as_view(), name="proof-run-accept"),
    path("proof/pools/<slug:slug>/faults/<int:pk>/", pool.FaultDetail.as_view(), name="fault"),
]

router = SimpleRouter(use_regex_path=False)
router.register("tenants/<slug:slug>/checks", Checks, basename="check")
router.register("proofs", Proofs, basename="proof")
router.register("proofs/<slug:slug>/runs", Runs, basename="proof-run")
router.register("proofs/<slug:slug>/faults", Faults, basename="fault")
api_patterns = [*router.urls, path("check-schedule/", CheckSchedule.as_view(), name="check-schedule")]
