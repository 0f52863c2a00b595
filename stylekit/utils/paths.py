"""Paths as users type them."""

import os
from pathlib import Path


def expand_path(name: str | os.PathLike[str]) -> Path:
    """Expand `~`. As in a shell, `~name` is unchanged if the user does not exist."""
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises)
