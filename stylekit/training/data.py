"""The training images. Each sample is a pure function of the seed, rank and index, so resuming is exact."""

import math
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from stylekit.config.schema import Config
from stylekit.errors import ImageError, TrainingError
from stylekit.image.alpha import flatten_alpha
from stylekit.io.filesystem import resolve_path
from stylekit.io.image.discovery import find_images
from stylekit.io.image.loading import load_draft, load_image
from stylekit.styles import resolve_style_collection
from stylekit.training.augmentation import augment_content, augment_style
from stylekit.utils.devices import to_device
from stylekit.utils.paths import expand_path
from stylekit.utils.threads import count_usable_cores

type Pixels = NDArray[np.uint8]  # (N, H, W, 3), a quarter of the size of float32.
_POLL_SECONDS = 0.1
_DATASET_HINTS = {
    "content": "Any directory of photos works. COCO: http://images.cocodataset.org/zips/train2014.zip",
    "style": "Any directory of paintings works. WikiArt: https://www.kaggle.com/c/painter-by-numbers/data",
}


@dataclass
class ImageSampler:
    """Samples random square crops from `files`, or uncropped images if `crop_side` is None."""

    files: list[Path]
    side_range: tuple[int, int]
    crop_side: int | None
    augment: Callable[[Image.Image, Random], Image.Image] | None

    def sample_image(self, rng: Random, read_errors: set[str]) -> Pixels:
        """An unreadable file is added to `read_errors`, and replaced by the next one."""
        side = round(math.exp(rng.uniform(*map(math.log, self.side_range))))
        image = self._load_first_readable(rng.randrange(len(self.files)), side, read_errors)
        if self.crop_side is None:
            return np.array(load_image(image, side))[None]
        box_side = min(image.size) * min(1, self.crop_side / side)
        left, top = (rng.uniform(0, length - box_side) for length in image.size)
        box = (left, top, min(left + box_side, image.width), min(top + box_side, image.height))
        image = image.resize((self.crop_side, self.crop_side), Image.Resampling.BICUBIC, box)
        return np.array(self.augment(image, rng) if self.augment else image)[None]

    def _load_first_readable(self, start_index: int, side: int, read_errors: set[str]) -> Image.Image:
        for offset in range(len(self.files)):
            try:
                return flatten_alpha(load_draft(self.files[(start_index + offset) % len(self.files)], side))
            except ImageError as error:
                read_errors.add(message := str(error))
        raise TrainingError(
            f"none of the {len(self.files)} training files is readable; last error: {message}"
        )


class ImagePool(NamedTuple):
    """The images for `TrainingDataset.steps_per_pool` consecutive steps."""

    contents: Pixels
    styles: Pixels | None  # None if every step uses `TrainingDataset.fixed_style`.
    read_errors: set[str]


class TrainingDataset:
    """With `data.reuse` at n, a pool holds n batches of each role, and serves n² steps, one for each pairing.

    The inputs' VGG features, half of a step's cost, are then computed once for n uses.
    """

    def __init__(self, config: Config, rank: int = 0, excluded_directory: Path | None = None) -> None:
        data = config.data
        self.seed = f"{config.train.seed}/{rank}"
        self.batch_size, self.pool_size = config.train.batch_size, config.train.batch_size * data.reuse
        self.reuse, self.steps_per_pool = data.reuse, data.reuse**2
        self.contents = ImageSampler(
            _find_files(data.content, "content", excluded_directory),
            data.content_size,
            data.crop,
            augment_content if data.augment_content else None,
        )
        self.styles = ImageSampler(
            _find_files(data.style, "style", excluded_directory),
            data.style_size,
            data.crop if data.crop_style else None,
            augment_style if data.augment_style else None,
        )
        if not data.crop_style and (style_count := len(self.styles.files)) > 1:
            raise TrainingError(f"data.crop_style is off, so --style must be one image, not {style_count}")
        # Both samplers raise here, before any training, if no file is readable.
        self.contents.sample_image(Random(0), set())
        style = self.styles.sample_image(Random(0), set())
        self.fixed_style = None if data.crop_style else style

    def __getitem__(self, index: int) -> ImagePool:
        rng = Random(f"{self.seed}/{index}")
        read_errors: set[str] = set()

        def sample_images(sampler: ImageSampler) -> Pixels:
            return np.concatenate([sampler.sample_image(rng, read_errors) for _ in range(self.pool_size)])

        contents = sample_images(self.contents)
        styles = sample_images(self.styles) if self.fixed_style is None else None
        return ImagePool(contents, styles, read_errors)

    def get_batch_slices(self, step: int) -> tuple[slice, slice]:
        """Return the rows of its pool's contents and styles that `step` uses."""
        offset, content_index = divmod(step % self.steps_per_pool, self.reuse)
        content_rows, style_rows = (
            slice(index * self.batch_size, (index + 1) * self.batch_size)
            for index in (content_index, (content_index + offset) % self.reuse)
        )
        return content_rows, style_rows if self.fixed_style is None else slice(1)


def prefetch_pools(
    dataset: TrainingDataset, indices: range, worker_count: int, should_stop: Callable[[], bool]
) -> Generator[ImagePool]:
    """Yield the pools in order until `should_stop` returns true, prefetching at most `worker_count`.

    Threads suffice, because Pillow releases the GIL. torch's DataLoader does not suit a run that must save on
    SIGTERM: a scheduler's signal kills its worker processes, which raises an error in the middle of a step.
    """
    if not (worker_count := min(worker_count, count_usable_cores())):
        yield from (dataset[index] for index in indices if not should_stop())
        return
    executor = ThreadPoolExecutor(worker_count, thread_name_prefix="loader")
    try:
        submissions = (executor.submit(dataset.__getitem__, index) for index in indices)
        pending = deque(islice(submissions, worker_count))
        while pending and not should_stop():
            if wait([pending[0]], _POLL_SECONDS).done:
                pending.extend(islice(submissions, 1))
                yield pending.popleft().result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)  # A blocked read must not delay the checkpoint.


def to_batch(pixels: Pixels, device: torch.device) -> Tensor:
    """Return (N, 3, H, W) in 0..1."""
    return to_device(torch.from_numpy(pixels), device).permute(0, 3, 1, 2).float().div_(255)


def _find_files(sources: tuple[str, ...] | str, role: str, excluded_directory: Path | None) -> list[Path]:
    names = [sources] if isinstance(sources, str) else sources
    paths = [expand_path(resolve_style_collection(name) if role == "style" else name) for name in names]
    missing = next((path for path in paths if not path.exists()), None)
    if missing or not paths:
        reason = f"{missing} does not exist" if missing else f"data.{role} is empty"
        raise TrainingError(
            f"no {role} images: {reason}.\n"
            f"Pass --{role} PATH, or set data.{role} in the config.\n{_DATASET_HINTS[role]}"
        )
    files = [file for path in paths for file in find_images(path)]
    if excluded_directory:
        directories = {file.parent for file in files}
        excluded = {path for path in directories if resolve_path(path) == resolve_path(excluded_directory)}
        files = [file for file in files if file.parent not in excluded]
    if not files:
        raise TrainingError(f"no {role} images other than this run's samples in {excluded_directory}")
    return files
