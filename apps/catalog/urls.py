from django.urls import path

from apps.catalog.views import models, pools

urlpatterns = [
    path("pools/", pools.PoolList.as_view(), name="pools"),
    path("pools/new/", pools.RegisterPool.as_view(), name="pool-register"),
    path("pools/<slug:slug>/", pools.PoolDetail.as_view(), name="pool"),
    path("pools/<slug:slug>/read/", pools.ReadEngines.as_view(), name="pool-read"),
    path("pools/<slug:slug>/rates/new/", pools.SetRate.as_view(), name="rate-set"),
    path("models/", models.ModelList.as_view(), name="models"),
]
