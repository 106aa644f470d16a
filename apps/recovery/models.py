from django.db import models


class ReleaseLink(models.Model):
    """Lets its holder review and release a restored installation, to which nobody can sign in until then."""

    digest = models.CharField(max_length=64, unique=True)
    # The audit log names them for whatever is done with it.
    shown_to = models.TextField()

    def __str__(self) -> str:
        return "Release link"
