"""Predicting each job's result, without loading the model or writing anything."""

import errno
import os
from collections.abc import Iterator
from copy import replace
from functools import cache, partial
from pathlib import Path

from stylekit.batch.inputs import is_model
from stylekit.batch.job import Job, JobResult
from stylekit.batch.outputs import OutputStore, choose_output_path
from stylekit.batch.planner import Plan
from stylekit.batch.stylizer import JobStylizer
from stylekit.batch.worker import catch_job_errors
from stylekit.controls import list_control_paths
from stylekit.errors import ImageError, ModelError, WriteError, wrap_errors
from stylekit.io.image.encoding import CUBE_SUFFIX
from stylekit.io.image.opening import open_source
from stylekit.io.video.loading import VIDEO_HEADER
from stylekit.models.spec import BUNDLED
from stylekit.utils.paths import expand_path


def predict_results(plan: Plan) -> Iterator[JobResult]:
    """Only headers are read, so a job with corrupt pixel data is still reported as planned."""
    store, stylizer = OutputStore(plan, _check_permissions), JobStylizer(plan, progress=False)

    @cache
    def check_input(path: Path) -> None:
        source = plan.inputs.get_source(path)
        if isinstance(source, Path):
            with wrap_errors(ImageError, f"read {path}"):
                source.stat()
        is_image = not is_model(path) and path.suffix.lower() != CUBE_SUFFIX
        if is_image and plan.inputs.read_header(path) is not VIDEO_HEADER:
            with open_source(source):
                pass

    def predict_result(job: Job) -> JobResult:
        if not store.check_output(job):
            return JobResult(job, "skipped")
        errors = []
        for paths in (job.contents or [job.content], job.styles or [job.style]):
            failures = [r.error for path in paths if (r := catch_job_errors(job, partial(check_input, path)))]
            errors += [str(failure) for failure in failures]
            if len(failures) == len(paths):
                raise ImageError("; ".join(errors))
        is_video_output = stylizer.is_streaming(job) and not job.contents
        if is_video_output and not plan.inputs.read_header(job.content).is_animated:
            raise ImageError(f"{job.content} is a still image, but {job.output} has a video format")
        job = replace(job, output=choose_output_path(job))
        return JobResult(job, "planned", "; ".join(errors) or None)

    if plan.model and plan.model != BUNDLED:
        with wrap_errors(ModelError, f"read {plan.model}"):
            expand_path(plan.model).stat()
    for path in list_control_paths(plan.config.stylize):
        check_input(path)
    for job in plan.jobs:
        yield catch_job_errors(job, partial(predict_result, job))


def _check_permissions(directory: Path) -> None:
    """A real run creates a probe file instead, which also detects quotas."""
    ancestor = next(filter(os.path.lexists, (directory, *directory.parents)))
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK | os.X_OK):
        reason = os.strerror(errno.EACCES if ancestor.is_dir() else errno.ENOTDIR)
        raise WriteError(f"cannot write in {directory}: {reason}")
