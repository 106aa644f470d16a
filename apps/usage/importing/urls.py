from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.usage.importing import api
from apps.usage.importing.views import imports, maps, teams

urlpatterns = [
    path("logs/", imports.Imports.as_view(), name="log-imports"),
    path("logs/upload/", imports.Upload.as_view(), name="log-upload"),
    path("logs/<int:pk>/", imports.OneImport.as_view(), name="log-import"),
    path("logs/bad-lines/", imports.BadLines.as_view(), name="log-bad-lines"),
    path("logs/bad-feed-lines/", imports.FeedLines.as_view(), name="log-feed-lines"),
    path("logs/waiting/", teams.Waiting.as_view(), name="log-waiting"),
    path("logs/aliases/", teams.Aliases.as_view(), name="log-aliases"),
    path("logs/aliases/new/", teams.Assign.as_view(), name="log-assign"),
    path("logs/aliases/<int:pk>/remove/", teams.RemoveAlias.as_view(), name="log-alias-remove"),
    path("logs/maps/", maps.Maps.as_view(), name="field-maps"),
    path("logs/maps/<slug:name>/", maps.EditMap.as_view(), name="field-map"),
    path("logs/maps/<slug:name>/remove/", maps.RemoveMap.as_view(), name="field-map-remove"),
    path("logs/new-map/", maps.EditMap.as_view(), name="field-map-new"),
    path("logs/suggest-map/", maps.SuggestMap.as_view(), name="field-map-suggest"),
]

router = SimpleRouter()
router.register("logs/imports", api.Imports, basename="log-import")
router.register("logs/aliases", api.Aliases, basename="log-alias")
router.register("logs/maps", api.Maps, basename="field-map")
api_patterns = [
    path("logs/bad-feed-lines/", api.FeedLines.as_view(), name="log-feed-lines"),
    path("logs/waiting/", api.Waiting.as_view(), name="log-waiting"),
    path("logs/suggest-map/", api.SuggestMap.as_view(), name="field-map-suggest"),
    *router.urls,
]
