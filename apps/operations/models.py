"""Each feature keeps its models in its own package. Django finds them here."""

from apps.operations.register.models import Completion, Duty, Recertification
from apps.operations.releases.models import Release, Review, Sighting

__all__ = ["Completion", "Duty", "Recertification", "Release", "Review", "Sighting"]
