"""The parser of the `--pairs` file."""

import re
from collections import defaultdict
from pathlib import Path
from unicodedata import normalize

from stylekit.errors import ConfigError, wrap_errors

_MAX_LINE_LENGTH, _MAX_COMMENT_CANDIDATES = 2000, 8  # Every split of a line is tried.


class ImageIndex:
    """The images under `root`, by file name or relative path, with or without the suffix."""

    def __init__(self, root: Path, paths: list[Path]) -> None:
        self.root, self._paths_by_name = root, defaultdict[str, list[Path]](list)
        for path in paths:
            relative = Path(path.name) if path == root else path.relative_to(root)
            for name in {
                relative.name,
                relative.stem,
                relative.as_posix(),
                (relative.parent / relative.stem).as_posix(),
            }:
                # macOS stores names in NFD, and editors write NFC.
                self._paths_by_name[normalize("NFC", name)].append(path)
        self._paths = set(paths)

    def find_paths(self, name: str) -> list[Path]:
        name = normalize("NFC", name[1:-1] if name[0] == name[-1] and name[0] in "\"'" else name)
        exact = self.root / name  # Takes precedence over a file of the same name in a subdirectory.
        return [exact] if exact in self._paths else self._paths_by_name.get(name, [])


def read_pairs(file: Path, contents: ImageIndex, styles: ImageIndex) -> list[tuple[Path, Path]]:
    """Each pair once, in the file's order."""
    with wrap_errors(ConfigError, f"read {file}"):
        lines = file.read_text("utf-8-sig").split("\n")
    pairs = [
        _parse_line(line, f"{file}, line {number}", contents, styles)
        for number, line in enumerate(map(str.strip, lines), 1)
        if line and not line.startswith("#")
    ]
    if not pairs:
        raise ConfigError(f"{file} names no pairs")
    return list(dict.fromkeys(pairs))


def _parse_line(line: str, location: str, contents: ImageIndex, styles: ImageIndex) -> tuple[Path, Path]:
    """Names may contain spaces and `#`, so the existing images determine where a line splits."""
    if len(line) > _MAX_LINE_LENGTH:
        raise ConfigError(f"{location} is too long: expected at most {_MAX_LINE_LENGTH} characters")
    comment_starts = [match.start() for match in re.finditer(r"\s+#", line)][:_MAX_COMMENT_CANDIDATES]
    for text in (line[:end] for end in (len(line), *reversed(comment_starts))):
        splits = [
            (text[: separator.start()], text[separator.end() :]) for separator in re.finditer(r"\s+", text)
        ]
        matches = [
            (c, s)
            for left, right in splits
            for c in contents.find_paths(left)
            for s in styles.find_paths(right)
        ]
        if len(matches) > 1:
            first, second = (f"{content} with {style}" for content, style in matches[:2])
            raise ConfigError(f"{location} could mean {first}, or {second}; give each image's full name")
        if matches:
            return matches[0]
    if not splits:
        raise ConfigError(f"{location}: expected a content name and a style name, not {text!r}")
    for left, right in reversed(splits):
        if contents.find_paths(left):
            raise ConfigError(f"{location}: {styles.root} has no image named {right!r}")
    left = next((left for left, right in splits if styles.find_paths(right)), splits[0][0])
    raise ConfigError(f"{location}: {contents.root} has no image named {left!r}")
