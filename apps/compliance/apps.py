from django.apps import AppConfig


class ComplianceConfig(AppConfig):
    name = "apps.compliance"
    # Its tables, its migrations and the audit log's hashed entries are stored under this label.
    label = "operations"
