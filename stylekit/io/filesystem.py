"""Path helpers, and atomic writes that never replace an input or a write-protected file."""

import errno
import io
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from stylekit.errors import ConfigError, OutputExistsError, WriteError, wrap_errors

# The bytes, or for a file too large to hold in memory, a function that writes them to the path it is given.
type FileData = bytes | Callable[[Path], object]


def resolve_path(path: Path) -> Path:
    """Resolve symlinks. A symlink loop raises only when the result is opened."""
    return Path(os.path.realpath(path))


def resolve_parent(path: Path) -> Path:
    """The canonical path of a directory entry. A symlink in the last component is not followed."""
    return resolve_path(path.parent) / path.name


def strip_common_parent(paths: list[Path]) -> list[str]:
    """Each path relative to the common parent directory, so that moving that directory changes nothing."""
    all_parts = [resolve_parent(path).parts for path in paths]
    prefix_length = len(os.path.commonprefix([parts[:-1] for parts in all_parts]))  # noqa: RUF071
    return ["/".join(parts[prefix_length:]) for parts in all_parts]


def is_special_file(path: Path) -> bool:
    """A pipe, a socket or a device, on which opening or reading can block indefinitely."""
    status = _stat_source(path)
    return status is not None and not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))


class ProtectedInputs:
    """The files that an operation reads, identified by device and inode.

    Each source is a path, an open file, a PIL image opened from a file, or the bytes read from a pipe.
    Anything else is ignored.
    """

    def __init__(self, sources: Iterable[object] = ()) -> None:
        self._sources = list(sources)

    def check_output(self, output: Path | BinaryIO) -> None:
        """Raise ConfigError if `output` is one of the inputs."""
        status = _stat_source(resolve_path(output) if isinstance(output, Path) else output)
        if status is None or not stat.S_ISREG(status.st_mode):
            return
        # The file that fed a pipe can be identified only by its bytes.
        candidates = [data for data in self._pipe_buffers if len(data) == status.st_size and data]
        if (status.st_dev, status.st_ino) in self._file_ids or (
            candidates and isinstance(output, Path) and resolve_path(output).read_bytes() in candidates
        ):
            name = output if isinstance(output, Path) else "the file on standard output"
            raise ConfigError(f"{name} is an input, and is never overwritten; choose another output")

    @cached_property
    def _file_ids(self) -> set[tuple[int, int]]:
        return {(status.st_dev, status.st_ino) for status in map(_stat_source, self._sources) if status}

    @cached_property
    def _pipe_buffers(self) -> list[bytes]:
        return [source for source in self._sources if isinstance(source, bytes)]


def check_output(path: Path, protected_inputs: ProtectedInputs | None = None) -> None:
    """Raise now, before any work, what `write_file` would raise after it."""
    check_replaceable(path, protected_inputs)
    if not is_special_file(path):
        check_directory(resolve_path(path).parent)


def check_replaceable(path: Path, protected_inputs: ProtectedInputs | None = None) -> None:
    if protected_inputs:
        protected_inputs.check_output(path)
    with wrap_errors(WriteError, f"write {path}"), suppress(FileNotFoundError):
        target = resolve_path(path)
        mode = target.stat().st_mode
        if stat.S_ISDIR(mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        # A rename checks only the directory's permissions, and `os.access` is always true for root.
        if not (mode & 0o222 and os.access(target, os.W_OK)):
            raise WriteError(f"cannot write {path}: it is write-protected")


def check_provenance(path: Path, is_own_output: Callable[[Path], object], remedy: str) -> None:
    """Refuse to replace a file that stylekit did not write, such as the first match of a misplaced glob.

    An empty file, as `mktemp` creates, has nothing to lose.
    """
    status = _stat_source(path)
    if status and stat.S_ISREG(status.st_mode) and status.st_size and not is_own_output(path):
        raise OutputExistsError(f"{path} already exists, and stylekit did not write it; {remedy}")


def check_directory(directory: Path) -> None:
    """Create and delete a file, since modes do not reflect quotas, network shares or read-only mounts."""
    with wrap_errors(WriteError, f"write in {directory}"):
        ancestor = next(filter(os.path.lexists, (directory, *directory.parents)))
        (probe := _generate_temporary_path(ancestor)).open("xb").close()
        probe.unlink()


def write_file(
    path: Path, data: FileData, replace: bool = True, protected_inputs: ProtectedInputs | None = None
) -> None:
    """Write atomically: to a hidden file in the same directory, which is renamed once it is complete."""
    with _stage_file(path, data, replace, protected_inputs) as commit:
        commit()


def write_files(files: Mapping[Path, FileData], protected_inputs: ProtectedInputs | None = None) -> None:
    """Replace a set of files that belong together. None is renamed until all are complete."""
    with ExitStack() as stack:
        commits = [stack.enter_context(_stage_file(*file, True, protected_inputs)) for file in files.items()]
        for commit in commits:
            commit()


@contextmanager
def _stage_file(
    path: Path, data: FileData, replace: bool, protected_inputs: ProtectedInputs | None
) -> Iterator[Callable[[], None]]:
    """Write `data` to a temporary file, and yield the function that renames it to `path`."""
    with wrap_errors(WriteError, f"write {path}", OSError):  # Other exceptions come from `data`.
        if replace and is_special_file(path):  # A rename would replace it with a regular file.
            with path.open("wb") as pipe:
                write_stream(pipe, data)
            yield lambda: None
            return
        if replace:
            check_replaceable(path, protected_inputs)
        # Replacing follows a symlink, as `cp` does.
        target = resolve_path(path) if replace else resolve_parent(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = _generate_temporary_path(target.parent)

        def commit() -> None:
            if replace:
                temporary_path.replace(target)
            elif not _link_exclusively(temporary_path, target):
                raise OutputExistsError(f"{path} already exists")

        try:
            with temporary_path.open("xb") as file:
                if replace and target.exists():
                    temporary_path.chmod(target.stat().st_mode)  # A private file stays private.
                if isinstance(data, bytes):
                    file.write(data)
                else:
                    data(temporary_path)
                file.flush()
                os.fsync(file.fileno())
            yield commit
        finally:
            temporary_path.unlink(missing_ok=True)


def write_stream(stream: BinaryIO, data: FileData) -> None:
    if isinstance(data, bytes):
        stream.write(data)
    else:
        from tempfile import TemporaryDirectory

        with TemporaryDirectory() as directory:  # A video's writer must be able to seek.
            data(path := Path(directory) / "output")
            with path.open("rb") as file:
                shutil.copyfileobj(file, stream)
    stream.flush()


def _stat_source(source: Any) -> os.stat_result | None:
    source = getattr(source, "filename", source)
    with suppress(OSError, ValueError):
        if isinstance(source, str | os.PathLike):
            return Path(source).stat()
        if isinstance(source, io.IOBase):
            return os.fstat(source.fileno())
    return None


def _generate_temporary_path(directory: Path) -> Path:
    return directory / f".stylekit-{os.urandom(6).hex()}.partial"


def _link_exclusively(temporary_path: Path, target: Path) -> bool:
    """Return False if `target` exists. Creating a hard link checks that atomically."""
    try:
        os.link(temporary_path, target)
    except OSError:
        if os.path.lexists(target):
            return False
        temporary_path.replace(target)  # Memory cards and some network drives have no hard links.
    return True
