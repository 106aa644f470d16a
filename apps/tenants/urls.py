from apps.tenants import members_urls

urlpatterns = [*members_urls.urlpatterns]
api_patterns = [*members_urls.api_patterns]
