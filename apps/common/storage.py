from whitenoise.storage import CompressedManifestStaticFilesStorage


class StaticFiles(CompressedManifestStaticFilesStorage):
    """Hashed names and compression. Packaged scripts name source maps that they do not ship, so those stay."""

    patterns = ()
