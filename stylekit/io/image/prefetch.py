"""Decoding a built-in style in another thread, while a command is still importing NumPy and ONNX Runtime."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from PIL import Image

_pending: dict[Path, Future[Image.Image]] = {}


def prefetch_image(path: Path) -> None:
    """`path` must be a trusted WebP file in upright sRGB, since this bypasses `loading`."""
    executor = ThreadPoolExecutor(1)
    _pending[path] = executor.submit(_decode_image, path)
    executor.shutdown(wait=False)


def take_prefetched_image(source: object) -> Image.Image | None:
    """None also if decoding failed, so that `loading` reports the cause."""
    future = _pending.pop(source, None) if isinstance(source, Path) else None
    return future.result() if future and not future.exception() else None


def _decode_image(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")
