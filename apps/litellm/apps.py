from django.apps import AppConfig


class LiteLLMConfig(AppConfig):
    name = "apps.litellm"

    def ready(self) -> None:
        from apps.gateways import drivers
        from apps.litellm.driver import LiteLLMDriver, LiteLLMKind
        from apps.litellm.models import KIND

        drivers.register(KIND, LiteLLMKind(), LiteLLMDriver)
