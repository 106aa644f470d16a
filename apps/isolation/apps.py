from importlib import import_module

from django.apps import AppConfig


class IsolationConfig(AppConfig):
    name = "apps.isolation"

    def import_models(self) -> None:
        super().import_models()
        import_module("apps.isolation.surroundings.models")

    def ready(self) -> None:
        import_module("apps.isolation.surroundings.tasks")
