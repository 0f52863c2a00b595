"""Model files and checkpoints: safetensors with a JSON header. `docs/formats.md` is the specification."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.overrides import TorchFunctionMode

from stylekit.config.schema import ModelConfig
from stylekit.errors import ModelError, describe_error
from stylekit.io.filesystem import write_file
from stylekit.models.base import Network
from stylekit.models.manifest import Manifest
from stylekit.models.migrations import migrate_header
from stylekit.models.registry import build_network
from stylekit.models.spec import BUNDLED, BUNDLED_DIRECTORY, RUN_MODEL
from stylekit.utils.paths import expand_path

FORMAT_VERSION = 7
BUNDLED_PATH = BUNDLED_DIRECTORY / "default.safetensors"

type FileKind = Literal["model", "checkpoint"]


def save_model(network: Network, path: Path, dtype: torch.dtype = torch.float32, **provenance: Any) -> None:
    """`provenance` records how the weights were trained. Loading never depends on it."""
    weights = {key: value.to(dtype) for key, value in network.state_dict().items()}
    write_tensors(path, "model", weights, model=network.config, **provenance)


def find_model(name: str | Path | None) -> Path:
    """Resolve a model file or a run directory to a file. The default is the bundled model."""
    path = BUNDLED_PATH if name in (None, BUNDLED) else expand_path(str(name))
    return path / RUN_MODEL if path.is_dir() else path


def load_model(name: str | Path | None = None) -> Network:
    """Load the network that `find_model` resolves `name` to, in evaluation mode."""
    weights, header = read_tensors(path := find_model(name), "model")
    limit = _AllocationLimit(2 * sum(weight.numel() for weight in weights.values()))
    try:
        with torch.random.fork_rng(devices=[]), limit:  # Loading must not advance the caller's RNG.
            network = build_network(msgspec.convert(header["model"], ModelConfig))
        network.load_state_dict(weights)
    except (KeyError, RuntimeError, msgspec.ValidationError) as error:
        raise ModelError(f"{path} is damaged: its weights do not match its model config") from error
    return network.eval()


def write_tensors(path: Path, kind: FileKind, tensors: Mapping[str, Tensor], **header: Any) -> None:
    cpu_tensors = {key: value.detach().cpu().contiguous() for key, value in tensors.items()}
    common_fields = msgspec.structs.asdict(_CommonHeader(kind, FORMAT_VERSION, compute_digest(cpu_tensors)))
    metadata = {"stylekit": msgspec.json.encode(common_fields | header).decode()}
    write_file(path, safetensors.torch.save(cpu_tensors, metadata))


def read_header(path: Path, kind: FileKind) -> dict[str, Any]:
    """Return the header in the current format, without reading or verifying the tensors."""
    with _open_file(path, kind) as (_, header):
        return header


def read_tensors(path: Path, kind: FileKind) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the verified tensors, and the header in the current format."""
    with _open_file(path, kind) as (file, header):
        # Cloned, because a view keeps the file mapped, and Windows cannot replace a mapped file.
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118 (not iterable)
    if not _is_intact(tensors, header.get("digest")):
        raise ModelError(f"{path} is damaged: its tensors fail the integrity check")
    return tensors, header


def is_stylekit_file(path: Path) -> bool:
    with suppress(SafetensorError), safe_open(path, "pt") as file:
        return "stylekit" in (file.metadata() or {})
    return False


def build_manifest(network: Network) -> Manifest:
    return Manifest(
        spec=network.get_spec(), matcher=network.config.matcher, weights=compute_digest(network.state_dict())
    )


def compute_digest(tensors: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the tensors' bytes, sorted by name."""
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(tensors[key].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@contextmanager
def _open_file(path: Path, kind: FileKind) -> Iterator[tuple[Any, dict[str, Any]]]:
    if not path.is_file():
        raise ModelError(f"cannot read {path}: No such file")
    try:
        with safe_open(path, "pt") as file:
            header = msgspec.json.decode((file.metadata() or {})["stylekit"])
            common = msgspec.convert(header, _CommonHeader)
            if (version := common.format_version) > FORMAT_VERSION:
                raise ModelError(f"{path} has format version {version}, which needs a newer stylekit")
            if common.kind != kind:
                raise ModelError(f"{path} is a {common.kind} file, not a {kind} file")
            migrate_header(header, version)
            yield file, header
    except OSError as error:
        raise ModelError(f"cannot read {path}: {describe_error(error)}") from error
    except (SafetensorError, KeyError, RecursionError, msgspec.DecodeError) as error:
        hint = "; `stylekit convert` makes one from official checkpoints" if path.suffix == ".pth" else ""
        raise ModelError(f"{path} is not a valid stylekit {kind} file{hint}") from error


def _is_intact(tensors: Mapping[str, Tensor], digest: str | None) -> bool:
    if digest is not None:
        return digest == compute_digest(tensors)
    # An older file has no digest. Training never saves a NaN, or a kernel with a quarter of zeros, but an
    # interrupted copy leaves them. Optimizer state, whose keys contain a slash, can be zero.
    kernels = (x for key, x in tensors.items() if x.ndim > 1 and x.numel() >= 64 and "/" not in key)
    return all(x.float().isfinite().all() for x in tensors.values()) and all(
        quarter.float().any() for kernel in kernels for quarter in kernel.flatten().tensor_split(4)
    )


class _CommonHeader(msgspec.Struct):
    """The header fields that every kind of file has."""

    kind: str
    format_version: int
    digest: str | None = None


class _AllocationLimit(TorchFunctionMode):
    """Aborts building a network once its layers have allocated more than `max_elements`.

    Building on the meta device would give the size too, but costs a second of imports.
    """

    def __init__(self, max_elements: int) -> None:
        super().__init__()
        self.remaining_elements = max_elements

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.empty:  # Its pages are not committed until they are written.
            self.remaining_elements -= result.numel()
            if self.remaining_elements < 0:
                raise RuntimeError("the network has more parameters than its file")
        return result
