from whitenoise.storage import CompressedManifestStaticFilesStorage


class StaticFiles(CompressedManifestStaticFilesStorage):
    """Hashed names and compression. Contents stay as they are: some name source maps that are not shipped."""

    patterns = ()
