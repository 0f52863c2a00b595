"""DirectoryListing the image files in a directory tree."""

import os
from collections import Counter
from pathlib import Path

from msgspec import Struct, field

from stylekit.errors import ImageError, describe_error
from stylekit.io.filesystem import is_special_file, resolve_path

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"}
    | {".heic", ".heif", ".hif", ".jp2", ".ppm", ".pgm", ".tga"}
)


class DirectoryListing(Struct):
    """Every non-hidden file under a directory is recorded in exactly one field."""

    files: list[Path] = field(default_factory=list)
    other_suffix_counts: Counter[str] = field(default_factory=Counter)  # File counts by unrequested suffix.
    special_files: list[Path] = field(default_factory=list)  # Pipes and devices with a requested suffix.
    errors: list[str] = field(default_factory=list)  # An error message per unlistable directory.


def list_directory(
    path: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES, excluded_directory: Path | None = None
) -> DirectoryListing:
    """List non-hidden files recursively, in a deterministic order, skipping `excluded_directory`."""
    listing, visited = DirectoryListing(), {resolve_path(excluded_directory)} if excluded_directory else set()

    def record_error(error: OSError) -> None:
        listing.errors.append(f"cannot list {error.filename}: {describe_error(error)}")

    for root, subdirectories, names in os.walk(path, onerror=record_error, followlinks=True):
        directory = Path(root)
        visited.add(resolve_path(directory))  # Datasets often consist of symlinks, which may form cycles.
        subdirectories[:] = [
            name
            for name in sorted(subdirectories)
            if _is_visible(name) and resolve_path(directory / name) not in visited
        ]
        for file in (directory / name for name in sorted(names) if _is_visible(name)):
            if file.suffix.lower() not in suffixes:
                listing.other_suffix_counts[file.suffix.lower()] += 1
            else:
                (listing.special_files if is_special_file(file) else listing.files).append(file)
    return listing


def find_images(path: Path, excluded_directory: Path | None = None) -> list[Path]:
    """Return `path` if it is a file, or the images under it. An unlistable directory is an error."""
    if not path.is_dir():
        return [path]
    listing = list_directory(path, excluded_directory=excluded_directory)
    if listing.errors:
        raise ImageError(listing.errors[0])
    if not listing.files:
        raise ImageError(f"{path} contains no image files")
    return listing.files


def _is_visible(name: str) -> bool:
    return not name.startswith(".")
