import os
from pathlib import Path


def write_private(path: Path, content: str | bytes) -> None:
    """Replace a file in one step, so that a crash leaves the old one, and never let others read it."""
    draft = path.with_name(path.name + ".new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
