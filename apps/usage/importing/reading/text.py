"""Unpacks and decodes a file as it is read."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from apps.common.reading import encodings
from apps.usage.importing.reading.rows import LONGEST_ROW, Unreadable

HEAD_BYTES = 256 * 1024
NOT_A_LOG = "This is not a log in JSON, JSON Lines or CSV, plain or gzip."

_PLAIN = re.compile(rb"[\t -~]{12}")
_GZIP = b"\x1f\x8b"
_PACKED = (b"PK\x03\x04", b"BZh9", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PAR1", _GZIP)


class Text:
    """The file's text from its start, with every kind of line end as a line feed."""

    def __init__(self, file: IO[bytes], most_characters: int | None = None) -> None:
        self._left = self._most = most_characters
        file.seek(0)
        packed = file.read(2) == _GZIP
        file.seek(0)
        content: Any = gzip.GzipFile(fileobj=file, mode="rb") if packed else file
        with _reading():
            head = _head(content)
            content.seek(0)
        codec = _codec(head)
        # A byte that is not text matters only in a field that is kept, and that line is then refused.
        errors = "replace" if codec.startswith(("utf-16", "utf-32")) else "surrogateescape"
        self.head = io.StringIO(head.decode(codec, "replace"), newline=None).read()
        self._text = io.TextIOWrapper(_Borrowed(content), codec, errors)

    def read(self, size: int) -> str:
        with _reading():
            return self._counted(self._text.read(size))

    def lines(self) -> Iterator[tuple[int, str | None]]:
        """Each with its number. None stands for one that is too long to hold."""
        number = 0
        with _reading():
            while line := self._counted(self._text.readline(LONGEST_ROW)):
                number += 1
                if len(line) < LONGEST_ROW or line.endswith("\n"):
                    # Files that were joined have a byte order mark at each seam.
                    yield number, line.removeprefix("\ufeff")
                    continue
                while line and not line.endswith("\n"):
                    line = self._counted(self._text.readline(HEAD_BYTES))
                yield number, None

    def _counted(self, text: str) -> str:
        if self._left is not None:
            # An empty line is as much work as a short one.
            self._left -= max(len(text), 100)
            if self._left < 0:
                raise Unreadable(f"Unpacked, it is over {self._most:,} characters. Split it, or use `import-logs`.")
        return text


class _Borrowed(io.BufferedIOBase):
    """Keeps the text wrapper from closing a file that will be read again."""

    name = ""

    def __init__(self, content: io.BufferedIOBase) -> None:
        self._read = getattr(content, "read1", content.read)

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        return self._read(size)


def _head(content: Any) -> bytes:
    """As much as can be unpacked, so that damage is met where it is."""
    head = b""
    try:
        while len(head) < HEAD_BYTES and (more := _Borrowed(content).read1(io.DEFAULT_BUFFER_SIZE)):
            head += more
    except (OSError, EOFError, zlib.error):
        if not head:
            raise
    return head


def _codec(head: bytes) -> str:
    if head.startswith(_PACKED) or head[257:262] == b"ustar":
        raise Unreadable(f"{NOT_A_LOG} Unpack it, or save it as CSV.")
    try:
        return encodings.detect(head, whole=False)[0]
    except (encodings.Unclear, encodings.NotText):
        # A few damaged lines, such as the zeros that a crash leaves, do not condemn the rest.
        lines = head.splitlines()
        if sum(bool(_PLAIN.match(line)) for line in lines) >= len(lines) / 2:
            return "utf-8-sig"
        raise Unreadable(f"{NOT_A_LOG} If it is one, its encoding is not clear: save it as UTF-8.") from None


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Unreadable("The gzip file is cut short or damaged. Copy it again.") from None
    except OSError as error:
        raise Unreadable(f"The file cannot be read: {error.strerror}.") from None
