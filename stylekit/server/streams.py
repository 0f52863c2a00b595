"""Live streams: consecutive requests that are stylized as the frames of one video."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from threading import Lock

from cachetools import TTLCache
from PIL import Image

MAX_STREAM_COUNT, STREAM_TIMEOUT_SECONDS = 4, 10
MAX_FRAME_PIXELS = 3840 * 2160  # A stream keeps its previous frame and the optical flow in memory.

type StylizeFrames = Callable[[Iterator[Image.Image]], Iterator[Image.Image]]


class LiveStreams:
    """Thread-safe. A stream that is missing, expired or in use starts again from the given frame."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._streams: TTLCache[Hashable, tuple[deque[Image.Image], Iterator[Image.Image]]] = TTLCache(
            MAX_STREAM_COUNT, STREAM_TIMEOUT_SECONDS
        )

    def stylize_frame(self, key: Hashable, frame: Image.Image, stylize_frames: StylizeFrames) -> Image.Image:
        with self._lock:
            stream = self._streams.pop(key, None)
        if stream is None:
            pending = deque[Image.Image]()
            stream = pending, stylize_frames(_pop_frames(pending))
        pending, results = stream
        pending.append(frame)
        result = next(results)
        with self._lock:
            self._streams[key] = stream
        return result

    async def expire_periodically(self) -> None:
        """The cache expires entries only when it is modified, so an idle server would keep frames."""
        while True:
            await asyncio.sleep(1)
            with self._lock:
                self._streams.expire()


def _pop_frames(pending: deque[Image.Image]) -> Iterator[Image.Image]:
    while True:
        yield pending.popleft()
