"""Public data, which is not in the repository. Tests that use it are marked `shared_data`."""

import os
from pathlib import Path


def shared(path):
    assert "SHARED_DIR" in os.environ, "Set SHARED_DIR to the folder that holds data/ and tools/."
    return Path(os.environ["SHARED_DIR"]) / path
