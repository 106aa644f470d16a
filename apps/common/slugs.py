from collections.abc import Container
from itertools import count

from django.utils.text import slugify

# Routes such as pools/new/ have these.
RESERVED = {"import", "new"}


def slug_for(name: str, fallback: str) -> str:
    # Short enough for a suffix. A name with no Latin letter or digit gives nothing.
    return slugify(name.replace("_", " "))[:44].strip("-") or fallback


def first_free(base: str, taken: Container[str]) -> str:
    candidates = (base if number == 1 else f"{base}-{number}" for number in count(1))
    return next(slug for slug in candidates if slug not in taken and slug not in RESERVED)
