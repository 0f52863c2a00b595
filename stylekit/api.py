"""The Python API."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Unpack, cast

from PIL import Image

from stylekit.config.controls import (
    MASKS,
    parse_controls,
    require_photo_mode,
    to_python_scalar,
)
from stylekit.config.loading import validate_section
from stylekit.config.schema import Config, Precision
from stylekit.controls import Controls, StyleSource
from stylekit.errors import ConfigError, ImageError
from stylekit.image.masks import Mask
from stylekit.inference.color_transfer.look import Look, load_look
from stylekit.inference.pipeline import StylizationPipeline
from stylekit.inference.renderer import RefineFunction, StyleRenderer
from stylekit.inference.style import EncodedStyle
from stylekit.io.filesystem import ProtectedInputs
from stylekit.io.image.decoders import MAX_PIXELS
from stylekit.io.image.mask_loading import load_mask
from stylekit.io.image.metadata import build_output_metadata
from stylekit.io.image.sources import (
    File,
    Source,
    describe_source,
    get_source_name,
    name_argument,
    require_iterable,
    to_source_list,
)
from stylekit.runtimes import open_runtime, require_torch
from stylekit.styles import resolve_style
from stylekit.utils.threads import ThreadBudget, count_usable_cores

if TYPE_CHECKING:
    from stylekit.io.image.uint16 import DeepImage
    from stylekit.io.lut import Lut


class Stylizer:
    """A loaded model. It is thread-safe.

    An image may be a path, an open file, a file's bytes, a PIL image, a NumPy array or a torch tensor. A
    style may also be a built-in style's name, a LUT, or the result of `encode` or `fit_look`. `Controls`
    describes the methods' keyword parameters.

    Args:
        model: A model file, a run directory or an export. By default, the bundled model.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        precision: The floating-point type on torch.
        vgg: A file of VGG-16 weights for `refine`. By default they are downloaded.
        progress: Show a progress bar on a terminal during long work.
        compile: Run the network through `torch.compile`.
        threads: The number of threads that one call may use, unless torch runs on the CPU. By default, one
            for each core.
        max_pixels: Larger images and sizes are refused before they are decoded or created.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        device: str = "auto",
        *,
        precision: Precision = "auto",
        vgg: str | Path | None = None,
        progress: bool = False,
        compile: bool = False,
        threads: int | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        if (
            not isinstance(max_pixels := to_python_scalar(max_pixels), int)
            or not 0 < max_pixels <= MAX_PIXELS
        ):
            raise ConfigError(f"max_pixels is {max_pixels!r}: expected an integer from 1 to {MAX_PIXELS:,}")
        self._max_pixels = max_pixels
        settings = {
            "device": str(device),
            "precision": precision,
            "compile": compile,
            "threads": to_python_scalar(threads),
        }
        config = validate_section(settings, Config)
        self.runtime = open_runtime(model, config)
        occupies_cores = self.runtime.is_parallel and self.runtime.device == "cpu"
        self._threads = ThreadBudget(1 if occupies_cores else config.threads or count_usable_cores())
        self._precision, self._vgg, self._progress = precision, vgg, progress

    @property
    def takes_style(self) -> bool:
        """False for a model that was trained on one style."""
        return self.runtime.manifest.spec.takes_style

    def encode(self, style: StyleSource) -> EncodedStyle | Look:
        """Encode a style once, to pass in place of its image to any number of calls.

        The result can be pickled. Any `Stylizer` that has the same weights accepts it.
        """
        with name_argument("style", style):
            look = load_look(style)
        return look or self._encode_image(style, "style")

    def stylize(
        self,
        content: Source,
        style: StyleSource | None = None,
        *,
        on_progress: Callable[[float], object] | None = None,
        **controls: Unpack[Controls],
    ) -> Image.Image:
        """Return `content` in `style`: RGB, or RGBA if the content has transparency.

        `on_progress` receives increasing fractions up to 1, from any thread. Its exception ends the call.
        """
        pipeline = self._prepare_pipeline(controls)(style)
        return pipeline.stylize_images([pipeline.load_content(content)], on_progress)[0]

    def stylize_batch(
        self, contents: Iterable[Source], style: StyleSource | None = None, **controls: Unpack[Controls]
    ) -> list[Image.Image]:
        """`stylize` for each of `contents`, several at a time."""
        return self._prepare_pipeline(controls)(style).stylize_sources(require_iterable(contents, "contents"))

    def sheet(
        self,
        contents: Source | Iterable[Source] | Mapping[str, Source],
        styles: StyleSource | Iterable[StyleSource] | Mapping[str, StyleSource | None] | None = None,
        on_error: Callable[[ImageError], object] | None = None,
        **controls: Unpack[Controls],
    ) -> Image.Image:
        """Return a labeled contact sheet of every content and style pair.

        A sequence for `strength`, `detail`, `stroke` or `seed` gives each pair one cell for each value.

        Args:
            contents: One or more images. A mapping's keys are its images' labels.
            styles: The same for the styles. "all" is every built-in style.
            on_error: Called with the error of each unusable image, whose cells stay empty. By default the
                error is raised.
        """
        from stylekit.inference.contact_sheet import label_sources, label_styles, render_sheet

        options = parse_controls(controls, allow_sweep=True)
        rows, columns = (
            label_sources(contents, "photo"),
            [("", None)] if styles is None else label_styles(styles),
        )
        sweep, create_pipeline = dict(options.sweep), self._prepare_pipeline(controls, allow_sweep=True)
        sheet = render_sheet(rows, columns, sweep, create_pipeline, self._threads, on_error, self._progress)
        sheet.info = build_output_metadata({}, options.dpi, keep_metadata=False)
        return sheet

    def stylize_frames(
        self,
        frames: Iterable[Source],
        style: StyleSource | None = None,
        *,
        live: bool = False,
        crop_frames: Iterable[Source] | None = None,
        **controls: Unpack[Controls],
    ) -> Iterator[Image.Image]:
        """Yield consecutive `frames` stylized without flicker. Only a few are in memory at a time.

        Args:
            frames: The frames, in order.
            style: As in `stylize`.
            live: Yield each result before reading the next frame. Each frame then runs the model.
            crop_frames: The frames whose faces position the crop of `size`. By default, the first frame.
        """
        if crop_frames is not None:
            require_iterable(crop_frames, "crop_frames")
        pipeline = self._prepare_pipeline(controls)(style)
        yield from pipeline.stylize_frames(require_iterable(frames, "frames"), live, crop_frames)

    def stylize_video(
        self,
        content: File,
        style: StyleSource | None,
        output: str | Path | BinaryIO,
        *,
        format: str | None = None,
        quality: int | None = None,
        max_bytes: int | str | None = None,
        **controls: Unpack[Controls],
    ) -> None:
        """Stylize a video or an animation.

        Args:
            content: A path, an open binary file or bytes.
            style: As in `stylize`.
            output: A path, which is replaced if it exists, a pattern such as `%04d.png`, or a binary file.
            format: "mp4", "mov", "webm", "mkv", "gif" or "webp". By default, the suffix of `output`'s name.
            quality: The encoder's quality, from 1 to 100.
            max_bytes: A count, or text such as "8MB". A warning names what was reduced to meet it.
        """
        from stylekit.io.video.output import resolve_output, save_video

        options = parse_controls(controls, quality=quality, max_bytes=max_bytes)
        target, suffix, as_sequence = resolve_output(output, format, content)
        pairs = (*controls.get("blend", ()), *controls.get("region", ()))
        inputs = [content, style, *map(controls.get, MASKS), *(x for pair in pairs for x in pair)]
        result = save_video(
            content,
            target,
            suffix,
            partial(self.stylize_frames, style=style, **controls),
            options,
            protected=ProtectedInputs(inputs),
            as_sequence=as_sequence,
            progress=self._progress,
            max_pixels=self._max_pixels,
        )
        for note in result.notes:  # Such as subtitles that the container cannot store.
            warnings.warn(f"{describe_source(content)}: {note}", stacklevel=2)
        if result.read_error:
            output_name = get_source_name(target) or "the output"
            raise ImageError(f"{describe_source(content)}: {result.read_error}; the rest is in {output_name}")

    def stylize_deep(
        self, content: Source | DeepImage, style: StyleSource | None = None, **controls: Unpack[Controls]
    ) -> DeepImage:
        """`stylize` in photo mode, with 16 bits a channel from the file to the result."""
        return self._prepare_pipeline(require_photo_mode(controls, "a 16-bit result"))(style).stylize_uint16(
            content
        )

    def fit_lut(
        self,
        contents: Source | Iterable[Source],
        style: StyleSource | None = None,
        **controls: Unpack[Controls],
    ) -> Lut:
        """Return the 3-D LUT that best approximates photo mode on all of `contents`."""
        return self._prepare_pipeline(require_photo_mode(controls, "a LUT"))(style).fit_lut(
            to_source_list(contents)
        )

    def fit_look(
        self,
        contents: Source | Iterable[Source],
        style: StyleSource | None = None,
        **controls: Unpack[Controls],
    ) -> Look:
        """Fit one color transform to `contents`. Pass it as the style of any call, to get the same look."""
        return self._prepare_pipeline(require_photo_mode(controls, "a look"))(style).fit_look(
            to_source_list(contents)
        )

    def _encode_image(self, style: StyleSource, argument: str) -> EncodedStyle:
        if not self.takes_style:
            raise ConfigError(
                "this model was trained on one style, and takes no style image, blend or region"
            )
        if isinstance(style, EncodedStyle):
            if bound := style.bind_runtime(self.runtime):
                return bound
            raise ConfigError(f"{argument} was encoded by another Stylizer, which has other weights")
        source = resolve_style(style) if isinstance(style, str | Path) else cast(Source, style)
        with name_argument(argument, source):
            return EncodedStyle.from_source(source, self.runtime, self._max_pixels)

    def _encode_argument(self, style: StyleSource, argument: str) -> EncodedStyle:
        with name_argument(argument, style):
            if load_look(style):
                raise ConfigError(
                    f"{argument} is a LUT or a look: expected an image; only the main style can be one"
                )
        return self._encode_image(style, argument)

    def _prepare_pipeline(
        self, controls: Mapping[str, Any], allow_sweep: bool = False
    ) -> Callable[[StyleSource | None], StylizationPipeline]:
        """Validate the controls and load their images once; return a factory that takes the main style."""
        options = parse_controls(controls, allow_sweep)

        def load_mask_argument(source: Source | Mask, argument: str) -> Mask:
            with name_argument(argument, source):
                return load_mask(source, self._max_pixels)

        if not self.takes_style and (options.matcher or options.refine):
            raise ConfigError("this model was trained on one style, so it takes neither matcher nor refine")
        pairs = zip(controls.get("blend", ()), options.blend, strict=True)
        blend = [(self._encode_argument(source, "blend"), weight) for (source, _), (_, weight) in pairs]
        regions = [
            (load_mask_argument(mask, "region mask"), [(self._encode_argument(source, "region style"), 1.0)])
            for mask, source in controls.get("region", ())
        ]
        mask = load_mask_argument(controls["mask"], "mask") if options.mask else None
        mask = mask.invert() if mask and options.invert_mask else mask
        detail_mask = (
            load_mask_argument(controls["detail_mask"], "detail_mask") if options.detail_mask else None
        )
        refine = self._refine if options.refine else None

        def create_pipeline(style: StyleSource | None) -> StylizationPipeline:
            if style is None and self.takes_style:
                raise ConfigError("style is missing: this model needs a style image")
            encoded = None if style is None else self.encode(style)
            if isinstance(encoded, Look):
                photo_options = parse_controls({**controls, "mode": "photo"}, allow_sweep)
                renderer = StyleRenderer(self.runtime, self._threads, photo_options, [], regions, mask, None)
                return StylizationPipeline(renderer, self._max_pixels, encoded)
            mix = [] if encoded is None else [(encoded, 1 - sum(weight for _, weight in blend)), *blend]
            renderer = StyleRenderer(
                self.runtime, self._threads, options, mix, regions, mask, refine, detail_mask
            )
            return StylizationPipeline(renderer, self._max_pixels)

        return create_pipeline

    @cached_property
    def _refine(self) -> RefineFunction:
        require_torch("refine")
        from stylekit.inference.refinement.refiner import Refiner

        return Refiner(self._vgg, self.runtime.device, self._precision, self._progress).refine


def create_stylizer(
    model: str | Path | None, config: Config, progress: bool = False, max_pixels: int = MAX_PIXELS
) -> Stylizer:
    """With the runtime settings of `config`."""
    return Stylizer(
        model,
        config.device,
        precision=config.precision,
        vgg=config.vgg,
        progress=progress,
        compile=config.compile,
        threads=config.threads,
        max_pixels=max_pixels,
    )
