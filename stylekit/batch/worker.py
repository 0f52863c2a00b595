"""Running one task: decode, stylize, encode and write. An error with one file fails only its job."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import replace
from functools import partial
from pathlib import Path

from PIL import Image

from stylekit.batch.fingerprint import mark_incomplete
from stylekit.batch.job import STDIO, Job, JobResult
from stylekit.batch.outputs import OutputStore
from stylekit.batch.planner import Plan
from stylekit.batch.scheduler import Content, Task
from stylekit.batch.stylizer import AnyImage, JobStylizer
from stylekit.errors import ImageError, WriteError, wrap_errors
from stylekit.io.filesystem import FileData, is_special_file
from stylekit.io.image.encoding import FINGERPRINT_PREFIX, FORMATS
from stylekit.io.image.loading import load_draft
from stylekit.io.image.saving import EncodedImage, encode_image
from stylekit.models.spec import WORKING_SIDE
from stylekit.utils.signals import StopRequest


def catch_job_errors[T](job: Job, function: Callable[[], T]) -> T | JobResult:
    """Return the value of `function`, or a failed result. ConfigError and ModelError end the whole batch."""
    try:
        with wrap_errors(ImageError, f"stylize {job.content}"):
            return function()
    except (ImageError, WriteError) as error:
        return JobResult(job, "failed", str(error))


class Worker:
    """It is thread-safe. `max_concurrency` threads run the model at a time, while others read or write."""

    def __init__(
        self, stylizer: JobStylizer, plan: Plan, store: OutputStore, stop: StopRequest, max_concurrency: int
    ) -> None:
        self._stylizer, self._plan, self._store, self._stop = stylizer, plan, store, stop
        self._compute_fingerprint = plan.fingerprinter.compute_fingerprint
        self._model_semaphore = threading.Semaphore(max_concurrency)
        self.results: dict[Job, JobResult] = {}  # Added as each job ends, and removed by the runner.

    def run_task(self, task: Task) -> None:
        images = {}
        for job, content in task.contents.items():
            if self._stylizer.is_streaming(job):
                self.results[job] = catch_job_errors(job, partial(self._run_streaming_job, job, task))
                continue
            outcome = catch_job_errors(job, partial(self._load_content, job, content))
            if isinstance(outcome, JobResult):
                self.results[job] = outcome
            else:
                images[job] = outcome
        if not images:
            return
        if failure := catch_job_errors(next(iter(images)), partial(self._encode_style, task)):
            self.results.update({job: replace(failure, job=job) for job in images})
        else:
            self._run_batch(images, task)

    def _load_content(self, job: Job, content: Content) -> AnyImage:
        with self._stop.allow_interrupt():
            image = content.image.get_value()
            self._compute_fingerprint(job)  # Caches the digests of the files as they were when decoded.
        return image

    def _encode_style(self, task: Task) -> None:
        with self._model_semaphore, self._stop.allow_interrupt():
            task.style.get_value()

    def _run_batch(self, images: dict[Job, AnyImage], task: Task) -> None:
        first_job = next(iter(images))
        outcome = catch_job_errors(first_job, partial(self._stylize_images, images, task))
        if not isinstance(outcome, JobResult):
            stylized_images, seconds = outcome
            for job, image in zip(images, stylized_images, strict=True):
                self.results[job] = catch_job_errors(job, partial(self._write_image, job, image, seconds))
        elif len(images) == 1:
            self.results[first_job] = _add_content_name(outcome)
        else:  # Retrying one at a time isolates the failing image, and needs less memory.
            for job, image in images.items():
                self._run_batch({job: image}, task)

    def _stylize_images(self, images: dict[Job, AnyImage], task: Task) -> tuple[list[AnyImage], float]:
        """Return the stylized images, and the seconds per image."""
        for job, image in images.items():
            FORMATS[self._stylizer.get_output_suffix(job)].check_size(
                self._stylizer.get_output_size(image.size)
            )
        with self._model_semaphore, self._stop.allow_interrupt():
            start_time = time.perf_counter()
            stylized_images = self._stylizer.stylize_images(list(images.values()), task.style.get_value())
            return stylized_images, (time.perf_counter() - start_time) / len(images)

    def _write_image(self, job: Job, image: AnyImage, seconds: float) -> JobResult:
        stylizer, notes = self._stylizer, []
        suffix, header = stylizer.get_output_suffix(job), stylizer.inputs.read_header(job.content)
        image_format = FORMATS[suffix]
        if image.mode == "RGBA" and not image_format.supports_alpha:
            notes.append(f"{job.output} is flattened on white: {image_format.name} has no transparency")
        if header.is_animated and not stylizer.has_video_input(job) and not stylizer.options.start:
            notes.append(f"only the first frame of {job.content} is stylized; a .webp output keeps them all")
        if stylizer.has_video_input(job) and stylizer.options.format and not stylizer.options.start:
            notes.append(f"only the first frame of {job.content} is stylized: {suffix} is a still format")
        if header.page_count > 1:
            notes.append(f"only the first of the {header.page_count} pages of {job.content} is stylized")
        with self._stop.allow_interrupt():
            encoded = self._encode_image(job, image, self._compute_fingerprint(job))
        result = JobResult(job, "written", None, (*notes, *encoded.notes), encoded.size, seconds)
        return _set_output(result, self._write_output(job, encoded.data))

    def _encode_image(self, job: Job, image: AnyImage, fingerprint: str) -> EncodedImage:
        options, suffix = self._stylizer.options, self._stylizer.get_output_suffix(job)
        name = "standard output" if job.output == STDIO else job.output
        try:
            encoded = encode_image(
                image, suffix, fingerprint, quality=options.quality, max_bytes=options.max_bytes
            )
        except (ImageError, WriteError) as error:
            raise WriteError(f"{name}: {error}") from error
        return encoded._replace(notes=tuple(f"{name}: {note}" for note in encoded.notes))

    def _run_streaming_job(self, job: Job, task: Task) -> JobResult:
        if job.styles:
            return self._write_sheet(job)
        return self._write_lut(job, task) if job.contents else self._write_video(job, task)

    def _write_lut(self, job: Job, task: Task) -> JobResult:
        """An unreadable content image is reported, and the LUT is fitted on the others."""
        loaded_paths, errors, start_time = [], [], time.perf_counter()

        def load_images() -> Iterator[Image.Image]:
            for path in job.contents:
                try:
                    yield load_draft(self._stylizer.inputs.get_source(path), WORKING_SIDE)
                    loaded_paths.append(path)
                except ImageError as error:
                    errors.append(str(error))
            if not loaded_paths:
                raise ImageError("; ".join(errors))

        with self._stop.allow_interrupt():
            lut = self._stylizer.fit_lut(load_images(), task.style.get_value())
            data = lut.encode(self._compute_fingerprint(replace(job, contents=tuple(loaded_paths))))
        result = JobResult(
            job, "written", "; ".join(errors) or None, seconds=time.perf_counter() - start_time
        )
        return _set_output(result, self._write_output(job, data))

    def _write_sheet(self, job: Job) -> JobResult:
        """An unusable image is reported, and the other cells are rendered."""
        errors, start_time = list[ImageError](), time.perf_counter()
        with self._stop.allow_interrupt():
            sheet = self._stylizer.render_sheet(job, errors.append)
            encoded = self._encode_image(
                job, sheet, FINGERPRINT_PREFIX if errors else self._compute_fingerprint(job)
            )
        error, seconds = "; ".join(map(str, errors)) or None, time.perf_counter() - start_time
        result = JobResult(job, "written", error, encoded.notes, encoded.size, seconds)
        return _set_output(result, self._write_output(job, encoded.data))

    def _write_video(self, job: Job, task: Task) -> JobResult:
        from stylekit.io.video.output import save_video

        stylizer = self._stylizer
        with self._stop.allow_interrupt():
            fingerprint, style = self._compute_fingerprint(job), task.style.get_value()
        output: Path | None = job.output
        start_time = time.perf_counter()

        def store_file(data: FileData) -> None:
            nonlocal output
            output = self._write_output(job, data)

        try:
            video = save_video(
                stylizer.inputs.get_source(job.content),
                job.output,
                stylizer.get_output_suffix(job),
                partial(stylizer.stylize_frames, style=style),
                stylizer.options,
                protected=self._plan.protected_inputs,
                as_sequence=self._plan.writes_sequence(job),
                overwrite_frames=job.if_exists == "replace",
                fingerprint=fingerprint,
                progress=stylizer.progress,
                store=store_file,
                context=self._stop.allow_interrupt,
                on_incomplete=partial(mark_incomplete, fingerprint=fingerprint),
            )
        except ImageError as error:
            return _add_content_name(JobResult(job, "failed", str(error)))
        notes = tuple(f"{job.content}: {note}" for note in video.notes)
        seconds = time.perf_counter() - start_time
        result = JobResult(job, "written", video.read_error, notes, video.size, seconds)
        return _add_content_name(_set_output(result, output))

    def _write_output(self, job: Job, data: FileData) -> Path | None:
        may_block = job.output == STDIO or is_special_file(job.output)
        with self._stop.allow_interrupt() if may_block else nullcontext():
            return self._store.write_output(job, data)


def _set_output(result: JobResult, output: Path | None) -> JobResult:
    """`output` is the return value of `OutputStore.write_output`."""
    job = result.job
    return replace(result, job=replace(job, output=output)) if output else JobResult(job, "skipped")


def _add_content_name(result: JobResult) -> JobResult:
    """`Stylizer` receives decoded pixels, so its errors do not name the content file."""
    name = "standard input" if result.job.content == STDIO else str(result.job.content)
    if result.error is None or name in result.error:
        return result
    return replace(result, error=f"{name}: {result.error}")
