"""Temporally consistent video from any function that stylizes a still image.

Only keyframes are stylized. Each reuses the previous keyframe's pixels where they are still valid, and the
intermediate frames are interpolated from the keyframes on either side.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate, groupby, islice

import numpy as np
from PIL import Image

from stylekit.inference.temporal.keyframes import Span, select_keyframes
from stylekit.inference.temporal.optical_flow import Array, downscale_frame
from stylekit.inference.temporal.propagation import PropagatedKeyframe, interpolate_frame

_MAX_CHUNK_FRAMES = 8  # Also the maximum distance between keyframes.
# Large frames get shorter chunks and fewer threads, which bounds memory.
_MAX_CHUNK_PIXELS = 8 * 4096 * 2160
_MAX_CONCURRENT_PIXELS = 2 * 4096 * 2160
_MAX_SIDE = 32766  # The limit of cv2.remap.

StylizeFrame = Callable[[Image.Image], Image.Image]
StylizeReseeded = Callable[[Image.Image, int], Image.Image]
_Keyframe = tuple[Span, Future[Image.Image]]


def stabilize_frames(
    frames: Iterable[Image.Image],
    stylize: StylizeFrame,
    worker_count: int = 1,
    stylize_reseeded: StylizeReseeded | None = None,
    live: bool = False,
) -> Generator[Image.Image]:
    """Yield a stylized RGB image for each frame.

    The first frame, and the first after a cut or a change of size, is exactly the result of `stylize`.

    Args:
        frames: Up to `8 * (worker_count + 1)` are read ahead.
        stylize: Returns an RGB image of its frame's size.
        worker_count: The number of threads that call `stylize`. It does not affect the result.
        stylize_reseeded: Like `stylize`, with a seed offset. It is used while camera motion reveals new
            content, which always enters at the same border and would otherwise get a repeating texture.
        live: Every frame is a keyframe, and its result is yielded before the next frame is read.
    """
    copies = (frame.copy() for frame in frames)  # The caller may reuse one image for all frames.
    for (width, height), group in groupby(copies, lambda frame: frame.size):
        if max(width, height) > _MAX_SIDE:
            yield from map(stylize, group)
            continue
        thread_count = max(1, min(worker_count, _MAX_CONCURRENT_PIXELS // (width * height)))
        chunk_length = max(1, min(_MAX_CHUNK_FRAMES, _MAX_CHUNK_PIXELS // (width * height)))
        chunk_length, prefetch_count = (1, 0) if live else (chunk_length, thread_count)
        executor = ThreadPoolExecutor(thread_count)
        try:
            keyframes = _schedule_keyframes(
                group, stylize, stylize_reseeded, executor, chunk_length, prefetch_count
            )
            yield from map(Image.fromarray, _render_frames(keyframes, executor))
        finally:
            executor.shutdown(cancel_futures=True)


def _schedule_keyframes(
    frames: Iterator[Image.Image],
    stylize: StylizeFrame,
    stylize_reseeded: StylizeReseeded | None,
    executor: ThreadPoolExecutor,
    chunk_length: int,
    prefetch_count: int,
) -> Iterator[_Keyframe]:
    """Yield each span and its stylized keyframe. Chunks end in a keyframe, so they are independent."""

    def submit_keyframe(span: Span, image: Image.Image, index: int) -> _Keyframe:
        if stylize_reseeded and span.backward_motion and span.backward_motion.reveals_border:
            return span, executor.submit(stylize_reseeded, image, index)
        return span, executor.submit(stylize, image)

    def schedule_chunk(images: list[Image.Image], downscaled: list[Array], start: int) -> list[_Keyframe]:
        spans = select_keyframes(downscaled)
        ends = accumulate(span.length for span in spans)
        return [
            submit_keyframe(span, images[end - 1], start + end) for span, end in zip(spans, ends, strict=True)
        ]

    first = next(frames)
    downscaled = [downscale_frame(first)]
    chunks = deque([executor.submit(lambda: [submit_keyframe(Span(), first, 0)])])
    if not prefetch_count:
        yield from chunks.popleft().result()
    for chunk_index, images in enumerate(iter(lambda: list(islice(frames, chunk_length)), [])):
        downscaled = [downscaled[-1], *map(downscale_frame, images)]
        chunks.append(executor.submit(schedule_chunk, images, downscaled, chunk_index * chunk_length))
        if len(chunks) > prefetch_count:
            yield from chunks.popleft().result()
    while chunks:
        yield from chunks.popleft().result()


def _render_frames(keyframes: Iterable[_Keyframe], executor: ThreadPoolExecutor) -> Iterator[Array]:
    current = None
    for span, future in keyframes:
        previous, stylized = current, np.asarray(future.result())
        if previous and span.backward_motion:
            current = previous.propagate_to_keyframe(span.backward_motion, stylized, span.length)
            futures = deque(
                executor.submit(interpolate_frame, previous, current, *motions, index / span.length)
                for index, motions in enumerate(span.intermediate_motions, 1)
            )
            while futures:
                yield futures.popleft().result()
        else:
            current = PropagatedKeyframe.from_stylized(stylized)
        yield current.render_frame()
