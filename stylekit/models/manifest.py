"""An export's `stylekit.json`, and the migration of export version 1."""

from pathlib import Path
from typing import Any

import msgspec

from stylekit.config.schema import MatcherName
from stylekit.errors import ModelError, wrap_errors
from stylekit.models.spec import ModelSpec, Stage

EXPORT_VERSION = 2
MANIFEST = "stylekit.json"

_VERSION_1_GRAPHS: dict[Stage, tuple[str, ...]] = {
    "encode_style": ("encode_style", "cut_marks"),
    "stylize": ("underpaint",),
    "extract_patches": ("cut_grain",),
    "upscale": ("repaint",),
}
_VERSION_1_TENSORS = {
    "cut_marks.weight": "patch_weight",
    "repaint.under": "source",
    "photo": "content",
    "under": "image",
    "picture": "image",
    "light": "luma",
    "luck": "noise_table",
    "ground": "background_mask",
    "colours": "colors",
    "pieces": "patches",
    "medium_pieces": "medium_patches",
    "broad_pieces": "broad_patches",
}


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    version: int = EXPORT_VERSION
    spec: ModelSpec
    matcher: MatcherName
    """The matcher that the model was trained with."""
    weights: str = ""
    """The SHA-256 digest of the weights."""
    checksums: dict[str, int] = {}
    """The CRC-32 of each graph, by its file's stem."""

    def list_graphs(self, stage: Stage) -> list[str]:
        """The stems of the files that together compute `stage`."""
        if self.version > 1:
            return [stage]
        first, *others = _VERSION_1_GRAPHS[stage]
        return [first, *(name for name in others if name in self.checksums)]

    def translate_name(self, graph: str, tensor: str) -> str:
        """The current name of a graph's input or output."""
        if self.version > 1:
            return tensor
        return _VERSION_1_TENSORS.get(f"{graph}.{tensor}") or _VERSION_1_TENSORS.get(tensor, tensor)


def read_manifest(directory: Path) -> Manifest:
    with wrap_errors(ModelError, f"read {directory / MANIFEST}"):
        fields = msgspec.json.decode((directory / MANIFEST).read_bytes(), type=dict)
        version = fields.get("version", EXPORT_VERSION)
        if version > EXPORT_VERSION:
            raise ModelError(f"{directory} has export version {version}, which needs a newer stylekit")
        if version == 1:
            fields["spec"] = _migrate_flags(fields)
        return msgspec.convert(fields, Manifest)


def _migrate_flags(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had flags in place of a spec."""
    if not fields["underpaints"]:
        return {"controls": ["style", "matcher", "strength"] if fields["takes_style"] else []}
    return {
        "controls": ["style", "matcher", "detail", "background"],
        "stride": 32,
        "min_side": 64,
        "min_style_side": 256,
        "working_side": 512,
        "fixed_working_side": True,
        "downscale": 2,
        "cleans_style": True,
    }
