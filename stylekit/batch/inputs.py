"""Access to a command's input files. A pipe can be read only once, so its bytes are buffered."""

import hashlib
import io
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from stylekit.batch.job import STDIO
from stylekit.errors import ConfigError, ImageError, wrap_errors
from stylekit.io.filesystem import ProtectedInputs, is_special_file
from stylekit.io.image.opening import ImageHeader
from stylekit.io.video.loading import read_header
from stylekit.models.manifest import MANIFEST
from stylekit.models.spec import RUN_MODEL


def is_model(path: Path) -> bool:
    return path.suffix == ".safetensors" or get_model_file(path) != path


def get_model_file(path: Path) -> Path:
    """The file that identifies a model. An export's manifest contains the digest of its weights."""
    return next((path / name for name in (MANIFEST, RUN_MODEL) if os.path.lexists(path / name)), path)


class InputFiles:
    def __init__(self, arguments: Mapping[str, Sequence[Path]]) -> None:
        """`arguments` maps each command-line argument's name to its paths. Only these may be pipes."""
        all_paths = [path for paths in arguments.values() for path in paths]
        self._stdin_argument = next((name for name, paths in arguments.items() if STDIO in paths), None)
        if (stdin_count := all_paths.count(STDIO)) > 1:
            raise ConfigError(f"- is given {stdin_count} times, but standard input can supply only one image")
        self._pipe_buffers = {path: _read_pipe(path) for path in dict.fromkeys(all_paths) if _is_pipe(path)}
        self._headers: dict[Path, ImageHeader] = {}
        self._digests: dict[Path, bytes] = {}

    def build_protected_inputs(self, paths: Iterable[Path]) -> ProtectedInputs:
        stdin = [sys.stdin.buffer] if STDIO in self._pipe_buffers else []
        return ProtectedInputs([*paths, *stdin, *self._pipe_buffers.values()])

    def get_source(self, path: Path) -> Path | io.BytesIO:
        if path not in self._pipe_buffers:
            return path
        stream = io.BytesIO(self._pipe_buffers[path])
        # For error messages.
        stream.name = f"standard input ({self._stdin_argument})" if path == STDIO else str(path)
        return stream

    def read_header(self, path: Path) -> ImageHeader:
        if path not in self._headers:
            self._headers[path] = read_header(self.get_source(path))
        return self._headers[path]

    def compute_digest(self, path: Path) -> bytes:
        if path not in self._digests:
            if path in self._pipe_buffers:
                self._digests[path] = hashlib.sha256(self._pipe_buffers[path]).digest()
            elif is_special_file(path):
                raise ImageError(f"{path} is not a regular file")
            else:
                with wrap_errors(ImageError, f"read {path}"), path.open("rb") as file:
                    self._digests[path] = hashlib.file_digest(file, "sha256").digest()
        return self._digests[path]


def _is_pipe(path: Path) -> bool:
    return path == STDIO or (is_special_file(path) and path.is_fifo())


def _read_pipe(path: Path) -> bytes:
    with wrap_errors(ImageError, f"read {'standard input' if path == STDIO else path}"):
        if path == STDIO and sys.stdin is None:
            raise OSError("it is closed")
        return sys.stdin.buffer.read() if path == STDIO else path.read_bytes()
