"""The inference pipeline in either mode: from a content source to a result with its metadata."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from functools import cached_property, partial
from itertools import batched, chain, groupby, starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from PIL import Image

from stylekit.errors import ConfigError
from stylekit.image.alpha import erase_hidden_colors
from stylekit.image.arrays import Size, scale_size
from stylekit.inference.cropping import Crop, select_crop
from stylekit.inference.face_detection import detect_faces
from stylekit.inference.preprocessing import get_working_size
from stylekit.inference.progress import create_tile_callback
from stylekit.inference.renderer import StyleRenderer
from stylekit.io.image.loading import get_size_for_short_side, load_draft, load_image, resize_with_metadata
from stylekit.io.image.metadata import build_output_metadata
from stylekit.io.image.opening import check_size
from stylekit.io.image.sources import Source, describe_source, name_argument
from stylekit.io.video.loading import load_still
from stylekit.models.spec import WORKING_SIDE

if TYPE_CHECKING:
    from stylekit.inference.color_transfer.look import Look
    from stylekit.inference.color_transfer.pipeline import ColorTransfer
    from stylekit.io.image.uint16 import DeepImage
    from stylekit.io.lut import Lut

MAX_BATCH_SIZE, MAX_BATCH_PIXELS = 16, 50_000_000  # For one pass on a GPU.


class ContentImage(NamedTuple):
    original: Image.Image  # After `crop`.
    resized: Image.Image  # At the output's size.
    crop: Crop | None = None  # Only if there are masks, which must be cropped alike.


class StylizationPipeline:
    def __init__(self, renderer: StyleRenderer, max_pixels: int, look: Look | None = None) -> None:
        self.renderer, self._options, self._max_pixels = renderer, renderer.options, max_pixels
        self.look = look
        if size := self._options.exact_size:
            check_size(size, f"size {self._options.size} ({size[0]}x{size[1]})", max_pixels)

    def replace_options(self, **changes: Any) -> StylizationPipeline:
        return self._replace_renderer(options=msgspec.structs.replace(self._options, **changes))

    def load_content(
        self, source: Source, as_preview: bool = False, argument: str = "content"
    ) -> ContentImage:
        """A preview has the smallest size that gives the full-size output's working resolution."""
        return self._prepare_content(
            self._load_original(source, argument), describe_source(source), as_preview
        )

    def stylize_images(
        self, contents: Sequence[ContentImage], on_progress: Callable[[float], object] | None = None
    ) -> list[Image.Image]:
        """`on_progress` is for a single image."""
        if any(content.crop for content in contents):
            return [
                self._crop_masks(content.crop).stylize_images([content._replace(crop=None)], on_progress)[0]
                for content in contents
            ]
        options, renderer = self._options, self.renderer
        originals, resized = [x.original for x in contents], [x.resized for x in contents]
        if options.strength == 0:
            results = [image.copy() for image in resized]
        elif options.mode == "photo":
            transforms = map(self._color_transfer.fit_transforms, originals)
            results = list(map(self._color_transfer.apply_transforms, resized, transforms, strict=True))
        else:
            if on_progress:
                renderer = replace(renderer, on_tile=create_tile_callback(on_progress, resized[0].size))
            stylized = renderer.render_images(originals, resized)
            results = list(map(renderer.composite, stylized, resized, strict=True))
        for result, image in zip(results, resized, strict=True):
            result.info = build_output_metadata(image.info, options.output_dpi, options.keep_metadata)
        if on_progress:
            on_progress(1.0)
        return results

    def stylize_sources(self, sources: Iterable[Source]) -> list[Image.Image]:
        """One image for each core of a CPU, or several for each pass of a GPU."""
        if self._options.mode == "photo" and self._options.look == "shared" and not self.look:
            return self._stylize_with_shared_look(sources)

        def load_item(item: tuple[int, Source]) -> ContentImage:
            return self.load_content(item[1], argument=f"contents[{item[0]}]")

        parallel_map = self.renderer.threads.parallel_map
        if self.renderer.runtime.device == "cpu":
            return parallel_map(lambda item: self.stylize_images([load_item(item)])[0], enumerate(sources))
        chunks = batched(enumerate(sources), MAX_BATCH_SIZE, strict=False)
        contents = chain.from_iterable(parallel_map(load_item, chunk) for chunk in chunks)
        batches = split_batches(
            contents, lambda x: max(math.prod(x.original.size), math.prod(x.resized.size))
        )
        return [result for batch in batches for result in self.stylize_images(batch)]

    def stylize_frames(
        self, sources: Iterable[Source], live: bool = False, crop_sources: Iterable[Source] | None = None
    ) -> Iterator[Image.Image]:
        """`crop_sources` position the crop of a `size` that is a shape. By default, the first frame does."""
        options = self._options
        if options.start or options.duration or options.fps:
            raise ConfigError("start, duration and fps need timestamps, which stylize_frames does not have")

        def load_frame(argument: str, index: int, source: Source) -> Image.Image:
            with name_argument(f"{argument}[{index}]", source):
                image = load_image(source, options.short_side, self._max_pixels)
            return self.renderer.check_masks(image, describe_source(source))

        frames = starmap(partial(load_frame, "frames"), enumerate(sources))
        if not (output_size := options.exact_size):
            yield from self._stylize_loaded_frames(frames, live)
            return
        for size, group in groupby(frames, lambda frame: frame.size):
            first = next(group)
            samples: Iterable[Image.Image] = [first]
            if crop_sources is not None:
                samples = starmap(partial(load_frame, "crop_frames"), enumerate(crop_sources))
            crop = select_crop(size, output_size, (detect_faces(x) for x in samples if x.size == size))
            cropped = map(crop.apply, chain([first], group))  # noqa: B031 (`group` continues after `first`)
            resized = (resize_with_metadata(frame, output_size) for frame in cropped)
            for result in self._crop_masks(crop)._stylize_loaded_frames(resized, live):
                result.info = build_output_metadata({}, options.output_dpi, keep_metadata=False)
                yield result

    def stylize_uint16(self, source: Source | DeepImage) -> DeepImage:
        from stylekit.io.image.uint16 import DeepImage
        from stylekit.io.image.uint16_loading import load_uint16_image

        options, name = self._options, describe_source(source)
        with name_argument("content", source):
            content = load_uint16_image(source, None, self._max_pixels, options.keep_metadata)
        uint8 = self.renderer.check_masks(content.to_8_bits(), name)
        if crop := self._select_crop(uint8):
            content, uint8 = content.crop(crop.box), crop.apply(uint8)
        pipeline = self._crop_masks(crop)
        edge, transfer = pipeline.renderer.get_edge_decontamination(uint8), pipeline._color_transfer
        if (erased := erase_hidden_colors(uint8)) is not uint8:
            content, uint8 = content.replace_hidden_colors(erased), erased
        if edge:
            content, uint8 = content.decontaminate(edge), edge.apply(uint8)
        resized = content.resize(self._get_output_size(content.size, name))
        result = transfer.apply_transforms_uint16(
            resized, uint8 if resized is content else resized.to_8_bits(), transfer.fit_transforms(uint8)
        )
        return DeepImage(
            result.pixels, build_output_metadata(resized.info, options.output_dpi, options.keep_metadata)
        )

    def fit_lut(self, sources: Iterable[Source]) -> Lut:
        if self.renderer.mask or self.renderer.regions or self._options.size:
            raise ConfigError("a LUT does not depend on position, so it takes no mask, region or size")
        return self._color_transfer.fit_lut(starmap(self._load_reduced, enumerate(sources)))

    def fit_look(self, sources: Iterable[Source]) -> Look:
        return self._color_transfer.fit_look(starmap(self._load_reduced, enumerate(sources)))

    @property
    def _has_masks(self) -> bool:
        return bool(self.renderer.mask or self.renderer.regions or self.renderer.detail_mask)

    def _replace_renderer(self, **changes: Any) -> StylizationPipeline:
        return StylizationPipeline(replace(self.renderer, **changes), self._max_pixels, self.look)

    def _load_reduced(self, index: int, source: Source) -> Image.Image:
        with name_argument(f"contents[{index}]", source):
            return load_draft(source, WORKING_SIDE, self._max_pixels)

    def _load_original(self, source: Source, argument: str) -> Image.Image:
        with name_argument(argument, source):
            original = load_still(source, self._options.start, self._max_pixels, self._options.keep_metadata)
        return self.renderer.check_masks(original, describe_source(source))

    def _prepare_content(self, original: Image.Image, name: str, as_preview: bool = False) -> ContentImage:
        crop, size = self._select_crop(original), self._get_output_size(original.size, name)
        renderer = self._crop_masks(crop).renderer
        original = resized = renderer.decontaminate(crop.apply(original) if crop else original)
        if as_preview:
            working_size = get_working_size(original.size, size, min(self._options.stroke, 1), renderer.spec)
            size = scale_size(original.size, min(*size, *working_size) / min(original.size))
        if size != original.size:
            resized = renderer.decontaminate(resize_with_metadata(original, size))
        return ContentImage(original, resized, crop if self._has_masks else None)

    def _get_output_size(self, size: Size, name: str) -> Size:
        if side := self._options.short_side:
            return get_size_for_short_side(size, side, name, self._max_pixels)
        return self._options.exact_size or size

    def _select_crop(self, image: Image.Image) -> Crop | None:
        size = self._options.exact_size
        return select_crop(image.size, size, map(detect_faces, [image])) if size else None

    def _crop_masks(self, crop: Crop | None) -> StylizationPipeline:
        if not (crop and self._has_masks):
            return self
        renderer = self.renderer
        return self._replace_renderer(
            mask=renderer.mask and crop.apply_to_mask(renderer.mask),
            detail_mask=renderer.detail_mask and crop.apply_to_mask(renderer.detail_mask),
            regions=[(crop.apply_to_mask(mask), mix) for mask, mix in renderer.regions],
        )

    def _stylize_with_shared_look(self, sources: Iterable[Source]) -> list[Image.Image]:
        from stylekit.inference.color_transfer.texture import reduce_to_working_resolution

        def load_item(item: tuple[int, Source]) -> tuple[Image.Image, ContentImage]:
            """The uncropped image to fit the look to, and the content, both with a reduced original."""
            original = self._load_original(item[1], f"contents[{item[0]}]")
            content = self._prepare_content(original, describe_source(item[1]))
            reduced = reduce_to_working_resolution(content.original)
            uncropped = reduce_to_working_resolution(original) if self._options.exact_size else reduced
            return uncropped, content._replace(original=reduced)

        parallel_map = self.renderer.threads.parallel_map
        loaded = parallel_map(load_item, enumerate(sources))
        look = self._color_transfer.fit_look(image for image, _ in loaded) if len(loaded) > 1 else None
        pipeline = StylizationPipeline(self.renderer, self._max_pixels, look)
        return parallel_map(lambda item: pipeline.stylize_images([item[1]])[0], loaded)

    def _stylize_loaded_frames(self, frames: Iterable[Image.Image], live: bool) -> Iterator[Image.Image]:
        frames, stylize = map(self.renderer.decontaminate, frames), partial(self._stylize_sequence, live=live)
        if self._options.strength == 0:
            return (frame.copy() for frame in frames)
        if self.look and self.look.lut:  # A LUT is exact, so fades and bars need no handling.
            return stylize(frames)
        from stylekit.inference.temporal.fades import preserve_fades
        from stylekit.inference.temporal.letterbox import preserve_bars

        # A mask is aligned with the whole frame, so the bars cannot be cropped under one.
        return preserve_fades(frames, partial(preserve_bars, stylize=stylize, crop=not self._has_masks), live)

    def _stylize_sequence(self, frames: Iterable[Image.Image], live: bool) -> Iterator[Image.Image]:
        renderer, options, pending = self.renderer, self._options, deque[Image.Image]()
        if options.mode == "photo":
            from stylekit.inference.color_transfer.frames import transfer_frame_colors

            yield from transfer_frame_colors(frames, self._color_transfer, live)
            return
        from stylekit.inference.temporal.stabilization import stabilize_frames

        def record_frames() -> Iterator[Image.Image]:
            for frame in frames:
                pending.append(frame)
                yield frame

        def render_frame(frame: Image.Image, seed_offset: int = 0) -> Image.Image:
            reseeded = msgspec.structs.replace(options, seed=options.seed + seed_offset)
            return replace(renderer, options=reseeded).render_images([frame], [frame], is_still=False)[0]

        thread_count = renderer.threads.count
        for stylized in stabilize_frames(record_frames(), render_frame, thread_count, render_frame, live):
            yield renderer.composite(stylized, pending.popleft())

    @cached_property
    def _color_transfer(self) -> ColorTransfer:
        from stylekit.inference.color_transfer.pipeline import ColorTransfer

        return ColorTransfer(self.renderer, self.look)


def split_batches[T](
    items: Iterable[T], count_pixels: Callable[[T], int], max_size: int = MAX_BATCH_SIZE
) -> Iterator[list[T]]:
    """Group consecutive images for a GPU, within `max_size` images and `MAX_BATCH_PIXELS`."""
    batch: list[T] = []
    for item in items:
        if batch and sum(map(count_pixels, [*batch, item])) > MAX_BATCH_PIXELS:
            yield batch
            batch = []
        batch.append(item)
        if len(batch) == max_size:
            yield batch
            batch = []
    if batch:
        yield batch
