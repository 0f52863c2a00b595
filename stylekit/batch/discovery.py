"""Finding the input files in a directory. Every excluded file is reported, by path or in a count."""

from pathlib import Path

from msgspec import Struct, field

from stylekit.batch.fingerprint import read_fingerprint
from stylekit.io.filesystem import resolve_path
from stylekit.io.image.discovery import list_directory
from stylekit.io.video.formats import MISSING_PYAV_MESSAGE, has_pyav, is_video_file


class Diagnostics(Struct):
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # The exit code becomes 1, but the other jobs run.


def find_inputs(
    directory: Path, suffixes: frozenset[str], destination: Path, diagnostics: Diagnostics
) -> list[Path]:
    listing = list_directory(directory, suffixes)
    files = listing.files
    exclusions = [
        f"{count} {suffix or 'with no extension'}"
        for suffix, count in listing.other_suffix_counts.most_common()
    ]
    diagnostics.errors += listing.errors
    diagnostics.errors += [f"{path} is not a regular file" for path in listing.special_files]
    if (video_count := sum(map(is_video_file, files))) and not has_pyav():
        exclusions.append(f"{video_count} videos ({MISSING_PYAV_MESSAGE})")
        files = [file for file in files if not is_video_file(file)]

    user_files = [file for file in files if not read_fingerprint(file)]
    # A directory of nothing but earlier outputs is used as input, unless each run would add to it.
    if user_files or resolve_path(destination).is_relative_to(resolve_path(directory)):
        if output_count := len(files) - len(user_files):
            exclusions.append(f"{output_count} that stylekit wrote")
        files = user_files

    if not files and not listing.errors and not listing.special_files:
        details = f", only {', '.join(exclusions)}" if exclusions else ""
        diagnostics.errors.append(f"{directory} contains no usable images{details}")
    elif exclusions:
        diagnostics.notes.append(f"ignored files in {directory}: {', '.join(exclusions)}")
    return files
