"""A second import of Pillow, whose global settings are isolated from the host program's.

Pillow keeps its limits, its format registry and its handling of truncated files in process-wide module
variables, and its default limit rejects a 200-megapixel phone image. So its Python modules are imported again
under another package name, which stylekit configures and patches.
"""

import importlib
import importlib.util
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import PIL
from PIL import ExifTags, Image

_PACKAGE_NAME = "_stylekit_pillow"


def import_pillow_module(name: str) -> Any:
    """Return the private copy of `PIL.<name>`."""
    private_module: Any = importlib.import_module(f"{_PACKAGE_NAME}.{name}")
    # Its warnings concern malformed tags, which do not affect pixels, and sizes, which `loading` checks.
    private_module.warnings = SimpleNamespace(warn=lambda *_, **__: None)
    return private_module


def to_host_image(image: Image.Image) -> Image.Image:
    """Decode `image`, and wrap its pixels in a plain `PIL.Image.Image` without copying them."""
    image.load()
    return Image.Image._new(image, image.im)


def _import_package() -> ModuleType:
    spec = importlib.util.spec_from_file_location(_PACKAGE_NAME, PIL.__file__)
    assert spec and spec.loader
    sys.modules[_PACKAGE_NAME] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    # Both copies use one C extension, so that they can share pixel buffers, and one table of constants.
    sys.modules[f"{_PACKAGE_NAME}._imaging"] = Image.core
    sys.modules[f"{_PACKAGE_NAME}.ExifTags"] = package.ExifTags = ExifTags  # type: ignore[attr-defined]
    return package


def _serialize_exif(exif: Any, offset: int = 8) -> bytes:
    """Opening a rotated AVIF serializes its EXIF again, which fails on any tag of an unexpected type."""
    try:
        # Pillow decodes text as Latin-1, but would write non-ASCII characters as question marks.
        exif.update({tag: x.encode("latin-1") for tag, x in exif.items() if isinstance(x, str)})
        return _original_tobytes(exif, offset)
    except Exception:
        minimal_exif = Image.Exif()
        minimal_exif[ExifTags.Base.Orientation] = exif.get(ExifTags.Base.Orientation, 1)
        return minimal_exif.tobytes(offset)


private_package = _import_package()
_Exif = import_pillow_module("Image").Exif
_original_tobytes, _Exif.tobytes = _Exif.tobytes, _serialize_exif
import_pillow_module("TiffImagePlugin")  # It parses every format's EXIF, so silence its warnings now.
