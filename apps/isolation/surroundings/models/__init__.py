from apps.isolation.surroundings.models.declarations import Declaration, DeclarationState, Topic
from apps.isolation.surroundings.models.neighbours import LoadTest
from apps.isolation.surroundings.models.network import InterNodeAddress, NetworkProbe, ProbeToken

__all__ = ["Declaration", "DeclarationState", "InterNodeAddress", "LoadTest", "NetworkProbe", "ProbeToken", "Topic"]
