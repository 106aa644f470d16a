from importlib import import_module

from django.apps import AppConfig


class UsageConfig(AppConfig):
    name = "apps.usage"

    def import_models(self) -> None:
        super().import_models()
        import_module("apps.usage.importing.models")

    def ready(self) -> None:
        import_module("apps.usage.importing.tasks")
