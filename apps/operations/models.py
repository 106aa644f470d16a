"""Each feature keeps its models in its own package. Django finds them here."""

from apps.operations.evidence.models import EvidencePack, PackPart
from apps.operations.register.models import Completion, Duty, Recertification
from apps.operations.releases.models import Release, Review, Sighting

__all__ = ["Completion", "Duty", "EvidencePack", "PackPart", "Recertification", "Release", "Review", "Sighting"]
