"""Ordering jobs into tasks, to minimize both repeated decoding and peak memory.

Styles are processed in blocks. Each batch of content images is decoded once for a block, and stylized with
each of its styles. A decoded image or an encoded style is freed when no task refers to it.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from msgspec import Struct

from stylekit.batch.job import Job
from stylekit.batch.stylizer import AnyImage, JobStyle, JobStylizer
from stylekit.errors import ImageError, wrap_errors
from stylekit.inference.pipeline import split_batches
from stylekit.io.image.opening import open_source

_STYLES_PER_BLOCK = 6
_CACHE_PIXELS = 50_000_000  # Content images that fit in this are not decoded again for the next block.

type _Block = dict[Path, list[Job]]  # By content path.


class Lazy[T]:
    """A value that the first calling thread computes. A failure is cached too."""

    def __init__(self, compute: Callable[[], T], action: str) -> None:
        self._compute, self._action, self._lock = compute, action, threading.Lock()
        self._value: list[T] = []  # Empty until computed, since None is a valid value.
        self._error_message: str | None = None  # The exception's traceback would keep pixels alive.

    def set_error(self, error: ImageError) -> None:
        self._error_message = str(error)

    def get_value(self) -> T:
        with self._lock:
            if not self._value and not self._error_message:
                try:
                    with wrap_errors(ImageError, self._action):
                        self._value.append(self._compute())
                except ImageError as error:
                    self.set_error(error)
        if self._error_message:
            raise ImageError(self._error_message)
        return self._value[0]


class Content(Struct, frozen=True):
    path: Path
    image: Lazy[AnyImage]
    pixel_count: int = 0  # The larger of the input's and the output's. 0 for a video or an unreadable file.


class Task(Struct, frozen=True):
    """One video, LUT or contact sheet, or one batch of images with one style."""

    style: Lazy[JobStyle]
    contents: dict[Job, Content]

    @property
    def pixel_count(self) -> int:
        return sum(content.pixel_count for content in self.contents.values())


class Scheduler:
    def __init__(
        self, stylizer: JobStylizer, jobs: Sequence[Job], prefetch: Callable[[Callable[[], object]], object]
    ) -> None:
        """`prefetch` calls its argument in another thread."""
        self._stylizer, self._prefetch = stylizer, prefetch
        styles = dict.fromkeys(job.style for job in jobs)
        block_indices = {style: index // _STYLES_PER_BLOCK for index, style in enumerate(styles)}
        self._blocks: dict[int, _Block] = defaultdict(lambda: defaultdict(list))
        for job in jobs:
            self._blocks[block_indices[job.style]][job.content].append(job)
        self._cache: dict[Path, Content] = {}
        self._free_cache_pixels = _CACHE_PIXELS if len(self._blocks) > 1 else 0

    def get_report_order(self) -> list[Job]:
        """The order in which to report the jobs, which is close to that of the tasks."""
        return [job for block in self._blocks.values() for jobs in block.values() for job in jobs]

    def generate_tasks(self) -> Iterator[Task]:
        for block in self._blocks.values():
            styles = {
                path: Lazy(partial(self._stylizer.encode_style, path), f"encode the style {path}")
                for path in dict.fromkeys(job.style for jobs in block.values() for job in jobs)
            }
            for batch in self._generate_batches(block):
                for path, style in styles.items():
                    contents = {job: item for item in batch for job in block[item.path] if job.style == path}
                    if contents:
                        yield Task(style, contents)

    def _generate_batches(self, block: _Block) -> Iterator[list[Content]]:
        contents = (self._open_content(jobs[0]) for jobs in block.values())
        for is_batchable, group in groupby(contents, lambda content: content.pixel_count > 0):
            if not is_batchable:
                yield from ([content] for content in group)
                continue
            first = next(group)
            if not self._stylizer.is_loaded:
                self._prefetch(first.image.get_value)  # It is decoded while the model loads.
            max_size = self._stylizer.get_max_batch_size()
            images = chain([first], group)  # noqa: B031 (only the first item has been consumed)
            yield from split_batches(images, lambda content: content.pixel_count, max_size)

    def _open_content(self, job: Job) -> Content:
        """Read the header only. The pixels are decoded on first use."""
        path, stylizer = job.content, self._stylizer
        if path in self._cache:
            return self._cache[path]
        image, pixel_count = Lazy(partial(stylizer.load_content, job), f"read {path}"), 0
        if stylizer.has_video_input(job):  # The frame size is not known yet.
            return Content(path, image)
        if not stylizer.is_streaming(job):
            try:
                with open_source(stylizer.inputs.get_source(path)) as file:
                    pixel_count = max(math.prod(stylizer.get_output_size(file.size)), math.prod(file.size))
            except ImageError as error:  # It is reported without waiting for the model to load.
                image.set_error(error)
        content = Content(path, image, pixel_count)
        if self._free_cache_pixels > 0 and (pixel_count <= self._free_cache_pixels or not self._cache):
            self._cache[path] = content
            self._free_cache_pixels -= pixel_count
        return content
