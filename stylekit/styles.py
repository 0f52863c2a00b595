"""The built-in styles: images in the package that can be named wherever a style is accepted."""

import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from stylekit.errors import ImageError

STYLE_DIRECTORY = Path(__file__).parent / "assets" / "styles"
INDEX_PATH = STYLE_DIRECTORY / "index.json"
STYLE_SUFFIX = ".webp"
ALL_STYLES = "all"
_MIN_SIMILARITY = 0.7  # Of difflib's ratio. Below it, a name is unrelated rather than mistyped.


@dataclass(frozen=True)
class BuiltinStyle:
    name: str
    title: str
    artist: str
    year: str  # Such as "1889" or "about 1831". Empty for a generated image.
    credit: str  # The image's source and terms.
    path: Path


def list_styles() -> list[BuiltinStyle]:
    """Every built-in style, sorted by name."""
    return list(_load_index().values())


def get_style(name: str) -> BuiltinStyle | None:
    return _load_index().get(name)


def resolve_style(value: str | Path) -> Path:
    """The file of the built-in style named `value`, unless that path exists. Other paths are unchanged.

    Raises ImageError if `value` has no suffix or directory, and is neither a path nor a built-in style.
    """
    path, name = Path(value), os.fspath(value)
    is_bare_name = name == path.name and not path.suffix and name not in ("", "-") and name[0] != "~"
    if not is_bare_name or os.path.lexists(path):
        return path
    if style := get_style(name):
        return style.path
    if name == ALL_STYLES:
        raise ImageError(f"expected one style here, but {name!r} is every built-in style")
    nearest = _find_nearest_name(name)
    hint = f"did you mean {nearest}?" if nearest else "`stylekit styles` lists the built-in styles"
    raise ImageError(f"no file or built-in style is named {name!r}; {hint}")


def is_all_styles(value: object) -> bool:
    """Whether `value` names every built-in style. An existing path takes precedence."""
    return isinstance(value, str) and value == ALL_STYLES and not os.path.lexists(value)


def resolve_style_collection(value: str) -> Path:
    """`resolve_style` for a command that accepts a directory of styles, and therefore also "all"."""
    return STYLE_DIRECTORY if is_all_styles(value) else resolve_style(value)


@cache
def _load_index() -> dict[str, BuiltinStyle]:
    entries = json.loads(INDEX_PATH.read_bytes())
    return {
        name: BuiltinStyle(name, **entry, path=STYLE_DIRECTORY / f"{name}{STYLE_SUFFIX}")
        for name, entry in sorted(entries.items())
    }


def _find_nearest_name(query: str) -> str | None:
    """The name of the style whose name, title or artist is most similar to `query`."""
    from difflib import get_close_matches

    styles = list_styles()
    # Later entries replace earlier ones, so that a name takes precedence over another style's word.
    names_by_key = {
        key.lower(): style.name
        for style in styles
        for key in (style.title, style.artist, *style.artist.split()[1:], *style.name.split("-"))
    } | {style.name: style.name for style in styles}
    matches = get_close_matches(query.lower(), names_by_key, 1, _MIN_SIMILARITY)
    return names_by_key[matches[0]] if matches else None
