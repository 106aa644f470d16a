from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.catalog.api.accelerators import Accelerators
from apps.catalog.api.rates import Rates
from apps.catalog.views import accelerators, data_classes, models, pools

urlpatterns = [
    path("pools/", pools.PoolList.as_view(), name="pools"),
    path("pools/new/", pools.RegisterPool.as_view(), name="pool-register"),
    path("pools/<slug:slug>/", pools.PoolDetail.as_view(), name="pool"),
    path("pools/<slug:slug>/read/", pools.ReadEngines.as_view(), name="pool-read"),
    path("pools/<slug:slug>/retire/", pools.RetirePool.as_view(), name="pool-retire"),
    path("pools/<slug:slug>/rates/new/", pools.SetRate.as_view(), name="rate-set"),
    path("models/", models.ModelList.as_view(), name="models"),
    path("data-classes/", data_classes.DataClassList.as_view(), name="data-classes"),
    path("data-classes/new/", data_classes.AddDataClass.as_view(), name="data-class-add"),
    path("accelerators/", accelerators.AcceleratorList.as_view(), name="accelerators"),
    path("accelerators/new/", accelerators.AddAccelerator.as_view(), name="accelerator-add"),
    path("accelerators/<int:pk>/edit/", accelerators.EditAccelerator.as_view(), name="accelerator-edit"),
]

# Routes that can put tenants in breach are in apps.tenants.
router = SimpleRouter(use_regex_path=False)
router.register("accelerators", Accelerators, basename="accelerator")
api_patterns = [
    *router.urls,
    path("pools/<slug:slug>/rates/", Rates.as_view({"get": "list", "post": "create"}), name="pool-rates"),
]
