"""Fast, offline style transfer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stylekit.errors import StylekitError

if TYPE_CHECKING:
    from stylekit.api import Stylizer
    from stylekit.io.image.saving import save
    from stylekit.io.image.uint16 import DeepImage
    from stylekit.ops.matching import efdm
    from stylekit.ops.mixing import EFDMix

__version__ = "0.7.0"
__all__ = ["DeepImage", "EFDMix", "StylekitError", "Stylizer", "efdm", "save"]

# Imported on first use, so that `stylekit --help` does not wait for torch.
_HOMES = {
    "Stylizer": "stylekit.api",
    "efdm": "stylekit.ops.matching",
    "EFDMix": "stylekit.ops.mixing",
    "DeepImage": "stylekit.io.image.uint16",
    "save": "stylekit.io.image.saving",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stylekit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
