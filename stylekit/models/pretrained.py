"""ImageNet weights for VGG, from the Hugging Face hub or from a file. Inference needs them only to refine."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from stylekit.errors import ModelError, describe_error, wrap_errors
from stylekit.models.legacy_checkpoint import read_legacy_checkpoint
from stylekit.models.vgg import VGG
from stylekit.utils.paths import expand_path


class HubFile(NamedTuple):
    """A repository's `model.safetensors`."""

    repository: str
    revision: str | None = None
    sha256: str | None = None


# torchvision's weights (BSD-3-Clause), as timm publishes them.
HUB_FILES = {
    "vgg16": HubFile(
        "timm/vgg16.tv_in1k",
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    ),
    "vgg19": HubFile("timm/vgg19.tv_in1k"),  # Not pinned, because no copy of it has been checked.
}


def load_pretrained(vgg: VGG, file: str | Path | None = None, normalise: bool = True) -> VGG:
    """Load `vgg`'s weights from `file`, or else from the Hugging Face cache."""
    path = locate_weights(HUB_FILES[vgg.name], file, "--vgg FILE")
    try:
        vgg.load_torchvision(read_weights(path))
    except (KeyError, RuntimeError) as error:
        raise ModelError(f"{path} does not contain torchvision's {vgg.name} weights") from error
    if normalise:
        vgg.normalize_activations()
    return vgg


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a third-party state dict from safetensors or a pickle, without running pickled code."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with path.open("rb") as file:
            if not file.peek().startswith(b"PK"):  # torch has saved zip archives since 1.6.
                return read_legacy_checkpoint(file)
            return dict(torch.load(file, map_location="cpu", weights_only=True))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {describe_error(error)}") from error
    except Exception as error:  # Unpickling raises errors of many kinds.
        raise ModelError(f"{path} is not a weights-only state dict") from error


def download_file(source: HubFile, name: str) -> Path:
    """Return the path in the Hugging Face cache, which resolves a pinned revision without the network."""
    from huggingface_hub import hf_hub_download

    with wrap_errors(ModelError, f"download {source.repository}"):
        return Path(hf_hub_download(source.repository, name, revision=source.revision))


def download_weights(source: HubFile) -> Path:
    """Return the path of the cached `model.safetensors`, after verifying its checksum."""
    path = download_file(source, "model.safetensors")
    with path.open("rb") as file:
        if source.sha256 and hashlib.file_digest(file, "sha256").hexdigest() != source.sha256:
            raise ModelError(f"{path.resolve()} has the wrong checksum; delete it to download it again")
    return path


def locate_weights(source: HubFile, file: str | Path | None, option: str) -> Path:
    """The user's `file`, or else the download. `option` is how a user passes that file."""
    try:
        return expand_path(file) if file else download_weights(source)
    except ModelError as error:
        raise ModelError(
            f"{str(error).rstrip('.')}. Alternatively, fetch model.safetensors from "
            f"https://huggingface.co/{source.repository} and pass it with {option}"
        ) from error
