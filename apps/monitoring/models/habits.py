from django.db import models


class Habit(models.Model):
    """How often a tenant's calls looked like probing in one hour: the baseline that it is judged against."""

    pk = models.CompositePrimaryKey("tenant", "hour")
    tenant = models.TextField()
    hour = models.DateTimeField(db_index=True)
    calls = models.BigIntegerField()
    salted = models.BigIntegerField()
    denied = models.BigIntegerField()
    clipped = models.BigIntegerField()
    prompt_tokens = models.BigIntegerField()
    hit_tokens = models.BigIntegerField()

    def __str__(self) -> str:
        return f"Habits of {self.tenant} from {self.hour}"
