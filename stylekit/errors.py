"""Exceptions for errors that a user can fix. Each message is one line, printed unchanged by the CLI."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# torch and ONNX Runtime raise generic exceptions when an allocation fails.
_OUT_OF_MEMORY_PATTERN = re.compile(
    r"out of memory|not enough memory|(can't|cannot|failed to|unable to) allocate|bad.alloc|alloc_failed",
    re.IGNORECASE,
)


class StylekitError(Exception):
    """The base class of all stylekit exceptions."""


class ConfigError(StylekitError):
    """An argument, a flag or a config file is invalid."""


class ImageError(StylekitError):
    """An image or a video cannot be read, stylized or encoded."""


class PixelLimitError(ImageError):
    """An image or an output size has more than `max_pixels` pixels."""


class ModelError(StylekitError):
    """Model weights cannot be found or loaded."""


class TrainingError(StylekitError):
    """A training run cannot start or continue."""


class WriteError(StylekitError):
    """An output cannot be written, for a reason unrelated to the inputs."""


class OutputExistsError(WriteError):
    """The output path has a file that must not be replaced."""


def describe_error(error: BaseException) -> str:
    """The cause of another library's error in one line, without the path that OSError repeats."""
    if isinstance(error, ModuleNotFoundError):  # As in an install without torch.
        package = "opencv-python-headless" if error.name == "cv2" else error.name
        return f"this needs {package}, which is not installed"
    text = (getattr(error, "strerror", None) or str(error)).strip()
    return text.splitlines()[0] if text else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY_PATTERN.search(str(error)))


@contextmanager
def wrap_errors(
    error_type: type[StylekitError], action: str, caught_type: type[Exception] = Exception
) -> Iterator[None]:
    """Reraise `caught_type` as `error_type`, with a message like `cannot read a.jpg: out of memory`."""
    try:
        yield
    except StylekitError, BrokenPipeError:  # A command exits silently on `| head`.
        raise
    except caught_type as error:
        cause = "out of memory" if is_out_of_memory(error) else describe_error(error)
        raise error_type(f"cannot {action}: {cause}") from error
