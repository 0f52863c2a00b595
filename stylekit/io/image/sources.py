"""Image source types: a path, a file object, encoded bytes, a PIL image or an array."""

import io
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Protocol, runtime_checkable
from weakref import WeakValueDictionary

from PIL import Image

from stylekit.errors import ConfigError, ImageError


class Array(Protocol):
    """A NumPy array, a torch tensor, or any other object that NumPy can convert."""

    @property
    def shape(self) -> Any: ...

    def __array__(self) -> Any: ...


@runtime_checkable
class Uint16Source(Protocol):
    """The interface of `DeepImage`, whose module imports this one."""

    @property
    def pixels(self) -> Any: ...

    def to_8_bits(self) -> Image.Image: ...


File = str | os.PathLike[str] | BinaryIO | bytes | bytearray | memoryview
Source = File | Image.Image | Array | Uint16Source
CHANNEL_COUNTS = 1, 3, 4  # Grayscale, RGB and RGBA.

_locks: WeakValueDictionary[int, Any] = WeakValueDictionary()
_locks_mutex = threading.Lock()


def describe_source(source: object) -> str:
    """Return the name of `source` for error messages."""
    return get_source_name(source) or "the input"


def get_source_name(source: object) -> str | None:
    """Return the path, or the name of an open file."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else None


@contextmanager
def name_argument(argument: str, source: object) -> Iterator[None]:
    """Prefix errors with `argument` if `source` has no name to identify it."""
    try:
        yield
    except ImageError as error:
        if get_source_name(source):
            raise
        raise type(error)(f"{argument}: {error}") from error


def is_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike | bytes | bytearray | memoryview) or hasattr(source, "read")


def is_array(source: object) -> bool:
    return hasattr(source, "__array__") and hasattr(source, "shape")


def to_source_list(sources: Any) -> Iterable[Any]:
    return [sources] if _is_single_source(sources) else sources


def require_iterable(sources: Any, name: str) -> Iterable[Any]:
    """Reject a single source, which would otherwise be iterated by row or by character."""
    if _is_single_source(sources):
        raise ConfigError(f"{name}: expected an iterable of images, not a single image; put it in a list")
    return sources


def make_seekable(source: Any) -> Any:
    """Buffer bytes or a non-seekable stream in a `BytesIO`. Return any other source unchanged."""
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if hasattr(source, "read"):
        with lock_source(source):
            try:
                source.seek(0)
            except AttributeError, OSError:
                return io.BytesIO(source.read())
    return source


@contextmanager
def lock_source(source: object) -> Iterator[None]:
    """Serialize access to `source`: threads may share a file object or a lazily decoded PIL image."""
    with _locks_mutex:
        lock = _locks.setdefault(id(source), threading.RLock())
    with lock:
        yield


def _is_single_source(source: Any) -> bool:
    if not is_array(source):
        return is_file(source) or not (isinstance(source, Iterable) or hasattr(source, "__getitem__"))
    shape = tuple(source.shape)
    return len(shape) == 2 or (len(shape) == 3 and (shape[0] in CHANNEL_COUNTS or shape[2] in CHANNEL_COUNTS))
