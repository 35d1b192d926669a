"""The limits that a recorder keeps its folder within."""

from subframes.settings import Age, Settings, Size


class RetentionSettings(Settings):
    max_age: Age | None = None
    max_size: Size | None = None
    """Of the recorder's own segments together."""
    min_free: Size | None = None
    """On the folder's disk."""

    @property
    def is_limited(self) -> bool:
        return bool(self.max_age or self.max_size or self.min_free)
