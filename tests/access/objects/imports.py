from apps.imports.models import Alias, LogImport, SavedMap

SEEN_BY = {}


def make(people):
    SavedMap.objects.create(name="kong", settings={"time": "started_at", "tenant": "consumer"})
    return {"log": LogImport.objects.create(name="calls.jsonl").pk, "alias": Alias.objects.create(name="team-7").pk}
