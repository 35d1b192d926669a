"""Where this user's files go that can be made again."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Returns `subframes/NAME` in the XDG cache folder, and makes it for this user alone."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "subframes", name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
