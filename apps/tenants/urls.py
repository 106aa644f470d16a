from apps.tenants import members_urls, policy_urls

urlpatterns = [*members_urls.urlpatterns, *policy_urls.urlpatterns]
api_patterns = [*members_urls.api_patterns, *policy_urls.api_patterns]
