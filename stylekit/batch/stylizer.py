"""A `Stylizer` bound to a plan's model and controls, which are loaded only if a job has to run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from stylekit.api import create_stylizer
from stylekit.batch.inputs import is_model
from stylekit.batch.job import STDIO, Job, get_builtin_name
from stylekit.batch.naming import derive_output_suffix
from stylekit.batch.planner import Plan
from stylekit.controls import load_controls
from stylekit.errors import ImageError, ModelError, wrap_errors
from stylekit.image.arrays import scale_size
from stylekit.inference.color_transfer.look import Look
from stylekit.inference.pipeline import MAX_BATCH_SIZE
from stylekit.inference.style import EncodedStyle
from stylekit.io.filesystem import strip_common_parent
from stylekit.io.image.encoding import CUBE_SUFFIX, FORMATS
from stylekit.io.video.formats import CLIP_OUTPUT_SUFFIXES
from stylekit.io.video.loading import VIDEO_HEADER, load_still

if TYPE_CHECKING:
    from stylekit.io.image.uint16 import DeepImage
    from stylekit.io.lut import Lut

type AnyImage = Image.Image | DeepImage
type JobStyle = EncodedStyle | Look | None  # None for a single-style model.


class JobStylizer:
    def __init__(self, plan: Plan, progress: bool) -> None:
        self._plan, self.progress = plan, progress
        self.inputs, self.options = plan.inputs, plan.config.stylize
        self.is_loaded = False
        self._has_lut_style = any(job.style.suffix.lower() == CUBE_SUFFIX for job in plan.jobs)

    def load_model(self) -> None:
        """Load the model and the controls' images. Every job needs them, so an error ends the batch."""
        if self.is_loaded:
            return
        with wrap_errors(ModelError, f"load {self._plan.model or 'the model'}"):
            self._stylizer = create_stylizer(self._plan.model, self._plan.config, self.progress)
        self._controls = load_controls(self.options, self._stylizer.encode, self.inputs.get_source)
        self.is_loaded = True

    def get_max_batch_size(self) -> int:
        """On a CPU each image is a task of its own, so that every core takes one."""
        self.load_model()
        return 1 if self._stylizer.runtime.device == "cpu" else MAX_BATCH_SIZE

    def get_output_size(self, size: tuple[int, int]) -> tuple[int, int]:
        short_side = self.options.short_side
        return self.options.exact_size or (scale_size(size, short_side / min(size)) if short_side else size)

    def get_output_suffix(self, job: Job) -> str:
        if job.output == STDIO:
            return derive_output_suffix(
                job.content, self.inputs.read_header(job.content), self.options.format
            )
        return job.output.suffix.lower()

    def has_video_input(self, job: Job) -> bool:
        return self.inputs.read_header(job.content) is VIDEO_HEADER

    def is_streaming(self, job: Job) -> bool:
        """Whether `job` reads many images incrementally: for a video, an animation, a LUT or a sheet."""
        suffix = self.get_output_suffix(job)
        if job.contents or suffix not in FORMATS or self._plan.writes_sequence(job):
            return True
        return suffix in CLIP_OUTPUT_SUFFIXES and self.inputs.read_header(job.content).is_animated

    def encode_style(self, style: Path) -> JobStyle:
        encoded = None if is_model(style) else self._stylizer.encode(self.inputs.get_source(style))
        if isinstance(encoded, Look) or not self._plan.look_references or not self._reference_images:
            return encoded
        return self._stylizer.fit_look(self._reference_images, encoded, **self._controls)

    @cached_property
    def _reference_images(self) -> list[Image.Image]:
        from stylekit.batch.look import load_references

        return load_references(self._plan.look_references, self.inputs)

    def load_content(self, job: Job) -> AnyImage:
        """As uint16, if the content has 16 bits and both the mode and the output format preserve them."""
        source, image_format = self.inputs.get_source(job.content), FORMATS[self.get_output_suffix(job)]
        options, header = self.options, self.inputs.read_header(job.content)
        if (
            (options.mode == "photo" or self._has_lut_style)
            and image_format.supports_uint16
            and header.is_high_bit_depth
            and not (header.is_animated and options.start)
        ):
            from stylekit.io.image.uint16_loading import load_uint16_image

            return load_uint16_image(source, keep_metadata=options.keep_metadata)
        return load_still(source, options.start, keep_metadata=options.keep_metadata)

    def stylize_images(self, images: Sequence[AnyImage], style: JobStyle) -> list[AnyImage]:
        if self.options.mode != "photo" and not isinstance(
            style, Look
        ):  # Only another job's LUT needs uint16.
            images = [image if isinstance(image, Image.Image) else image.to_8_bits() for image in images]
        uint8_images = [image for image in images if isinstance(image, Image.Image)]
        uint8_results = iter(self._stylizer.stylize_batch(uint8_images, style, **self._controls))
        return [
            next(uint8_results)
            if isinstance(image, Image.Image)
            else self._stylizer.stylize_deep(image, style, **(self._controls | {"mode": "photo"}))
            for image in images
        ]

    def stylize_frames(
        self, frames: Iterable[Image.Image], style: JobStyle, **overrides: Any
    ) -> Iterator[Image.Image]:
        controls: dict[str, Any] = {**self._controls, **overrides}
        return self._stylizer.stylize_frames(frames, style=style, **controls)

    def fit_lut(self, images: Iterable[Image.Image], style: JobStyle) -> Lut:
        return self._stylizer.fit_lut(images, style, **self._controls)

    def render_sheet(self, job: Job, on_error: Callable[[ImageError], object]) -> Image.Image:
        def label_sources(paths: Sequence[Path]) -> dict[str, Any]:
            user_paths = [path for path in paths if not get_builtin_name(path)]
            labels = dict(zip(user_paths, strip_common_parent(user_paths), strict=True))
            sources = {path: None if is_model(path) else self.inputs.get_source(path) for path in paths}
            return {get_builtin_name(path) or labels[path]: source for path, source in sources.items()}

        contents, styles = label_sources(job.contents), label_sources(job.styles)
        return self._stylizer.sheet(contents, styles, on_error, **self._controls)
