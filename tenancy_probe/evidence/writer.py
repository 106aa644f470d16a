import hashlib
import stat
import time
from collections.abc import Iterable
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from tenancy_probe.evidence.manifest import MANIFEST, SIGNATURE, File


class Writer:
    """Adds files to an archive piece by piece, and keeps their sizes and hashes for the manifest."""

    def __init__(self, archive: ZipFile) -> None:
        self.files: dict[str, File] = {}
        self._archive = archive

    def add(self, name: str, pieces: Iterable[bytes]) -> None:
        self.files[name] = self._write(name, pieces)

    def seal(self, manifest: bytes, signature: bytes) -> str:
        """Returns the pack's digest."""
        self._write(SIGNATURE, [signature])
        return self._write(MANIFEST, [manifest]).sha256

    def _write(self, name: str, pieces: Iterable[bytes]) -> File:
        member = ZipInfo(name, time.gmtime()[:6])
        member.compress_type, member.external_attr = ZIP_DEFLATED, (stat.S_IFREG | 0o644) << 16
        digest, size = hashlib.sha256(), 0
        with self._archive.open(member, "w", force_zip64=True) as file:
            for piece in pieces:
                digest.update(piece)
                size += file.write(piece)
        return File(size, digest.hexdigest())
