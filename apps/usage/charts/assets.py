"""How Plotly's script gets from its installed package into a page."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from csp.constants import SELF
from csp.decorators import csp_update
from django.contrib.staticfiles.finders import BaseFinder
from django.core.exceptions import ImproperlyConfigured
from django.core.files.storage import FileSystemStorage

SCRIPT = "plotly.min.js"
# The style elements that the script adds: an empty one, and one that changes with Plotly's version.
STYLE_HASHES = (
    "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='",
    "'sha256-+T/hjl2XrgJTzSRmeB5fsPRFBPiVBrjXputZE8EKXwg='",
)

# For the views of pages that have charts. Every other page keeps the stricter policy.
allow_plotly = csp_update({"style-src": [SELF, *STYLE_HASHES]})


class PlotlyFinder(BaseFinder):
    """Finds that one file. Listing its folder in STATICFILES_DIRS would publish megabytes of samples too."""

    def __init__(self) -> None:
        package = find_spec("plotly")
        if package is None or package.origin is None:
            raise ImproperlyConfigured("Charts need the plotly package. Install tenancy-admin again.")
        self._storage = FileSystemStorage(Path(package.origin).with_name("package_data"))

    def find(self, path: str, find_all: bool = False, **kwargs: Any) -> Any:
        if path != SCRIPT:
            return []
        found = self._storage.path(SCRIPT)
        return [found] if find_all else found

    def list(self, ignore_patterns: Any) -> Iterator[tuple[str, FileSystemStorage]]:
        yield SCRIPT, self._storage
