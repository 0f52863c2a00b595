"""Deciding whether a checkpoint belongs to a run: by what it computes, not by file paths or hardware."""

import hashlib
import io
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from stylekit.config.schema import Config
from stylekit.errors import ModelError
from stylekit.io.filesystem import resolve_path
from stylekit.models.serialization import compute_digest, find_model, read_tensors
from stylekit.models.spec import BUNDLED
from stylekit.training.data import TrainingDataset
from stylekit.utils.paths import expand_path

_MUTABLE_KEYS = (
    "device", "precision", "compile", "threads", "vgg", "vit", "data.workers",
    "train.log_every", "train.save_every"
)  # fmt: skip
_UNSTORED_FIELDS = ("stylize", "evaluate", "explicit_model_keys")
_PATH_KEYS = ("data.content", "data.style", "train.init")
_MAX_HASHED_BYTES = 256 << 20  # COCO and WikiArt total 40 GB, too much to read at each start.


class RunIdentity(msgspec.Struct, frozen=True):
    """The field names are keys of a checkpoint's header."""

    config: Config
    ranks: int
    """The world size."""
    inputs: dict[str, str] = {}
    """A digest for each config key that names files. Older checkpoints have none."""

    def find_conflict(self, stored: RunIdentity) -> str | None:
        """Describe the first difference that prevents this run from resuming the `stored` one."""
        stored_values = stored._get_values()
        for key, value in self._get_values().items():
            stored_value = stored_values[key]
            if key in _MUTABLE_KEYS:
                continue
            if key == "train.steps":
                if value < stored_value:
                    return f"{key} was {stored_value}, and is now {value}; it can only increase"
            elif key in self.inputs and key in stored.inputs:
                if self.inputs[key] != stored.inputs[key]:
                    return f"the files of {key} have changed"
            elif _resolve_paths(key, value) != _resolve_paths(key, stored_value):
                return f"{key} was {stored_value}, and is now {value}"
        return None

    def _get_values(self) -> dict[str, Any]:
        return _flatten_settings(get_training_settings(self.config)) | {"the number of ranks": self.ranks}


def compute_input_digests(config: Config, dataset: TrainingDataset) -> dict[str, str]:
    digests = {
        "data.content": _hash_files(dataset.contents.files),
        "data.style": _hash_files(dataset.styles.files),
    }
    # A run must stay resumable after its initial model is deleted, or the bundled one is upgraded.
    if config.train.init not in (None, BUNDLED):
        with suppress(ModelError):
            digests["train.init"] = compute_digest(read_tensors(find_model(config.train.init), "model")[0])
    return digests


def get_training_settings(config: Config) -> dict[str, Any]:
    """Return the keys that training reads, as JSON-compatible values."""
    settings = msgspec.json.decode(msgspec.json.encode(config))
    return {key: value for key, value in settings.items() if key not in _UNSTORED_FIELDS}


def _hash_files(files: Sequence[Path]) -> str:
    """Hash all sizes, and the bytes of evenly spaced files. Copying changes names and timestamps."""
    sizes = [0] * len(files)
    for index, file in enumerate(files):
        with suppress(OSError):  # The dataset reports and skips unreadable files.
            sizes[index] = file.stat().st_size
    digest = hashlib.sha256(msgspec.json.encode(sizes))
    stride = math.ceil(sum(sizes) / _MAX_HASHED_BYTES) or 1
    for file, size in zip(files[::stride], sizes[::stride], strict=True):
        if size:  # Excludes pipes and devices.
            with suppress(OSError), file.open("rb") as stream:
                source = stream if size <= _MAX_HASHED_BYTES else io.BytesIO(stream.read(_MAX_HASHED_BYTES))
                hashlib.file_digest(source, lambda: digest)
    return digest.hexdigest()


def _resolve_paths(key: str, value: Any) -> Any:
    """Make equivalent paths compare equal. Other values are returned unchanged."""
    if key not in _PATH_KEYS or value is None:
        return value
    names = [value] if isinstance(value, str) else value
    return [resolve_path(expand_path(name)) for name in names]


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = prefix + key
        flat |= _flatten_settings(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
