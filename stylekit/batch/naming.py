"""Derived output names, which are the same for every spelling of the input paths."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from copy import replace
from hashlib import sha256
from pathlib import Path

from stylekit.batch.job import STDIO, Job
from stylekit.io.filesystem import resolve_path, strip_common_parent
from stylekit.io.image.encoding import choose_suffix
from stylekit.io.image.opening import ImageHeader
from stylekit.io.video.formats import CLIP_OUTPUT_SUFFIXES, is_video_file
from stylekit.models.spec import RUN_MODEL

_MAX_STEM_BYTES = 230  # Most file systems allow 255, and a tag or a number and a suffix may be appended.


def derive_output_name(content: Path, style: Path, suffix: str) -> str:
    stem = os.fsencode(f"{_get_stem(content)}__{_get_stem(style)}")
    if len(stem) > _MAX_STEM_BYTES:
        stem = stem[:_MAX_STEM_BYTES].decode(errors="ignore").encode()
    return os.fsdecode(stem) + suffix


def derive_output_suffix(content: Path, header: ImageHeader, format_name: str | None) -> str:
    if format_name:
        return f".{format_name}"
    if is_video_file(content):  # Not every browser plays the other containers.
        return ".webm" if content.suffix.lower() == ".webm" else ".mp4"
    if header.is_animated and header.suffix in CLIP_OUTPUT_SUFFIXES:
        return header.suffix
    suffix = header.suffix.replace(".jpeg", ".jpg") if content == STDIO else content.suffix
    return choose_suffix(suffix, header.has_transparency)


def resolve_collisions(jobs: list[Job], has_output: Callable[[Job], bool]) -> list[Job]:
    """Append a tag to each output path that several jobs have, except for a job that has written it."""
    jobs_by_output = defaultdict(list)
    for job in jobs:  # Many file systems ignore case and Unicode normalization.
        jobs_by_output[unicodedata.normalize("NFD", str(job.output)).casefold()].append(job)
    renamed = {}
    for colliding_jobs in (group for group in jobs_by_output.values() if len(group) > 1):
        owner = next(filter(has_output, colliding_jobs), None)
        contents = strip_common_parent([job.content for job in colliding_jobs])
        styles = strip_common_parent([job.style for job in colliding_jobs])
        for job, content, style in zip(colliding_jobs, contents, styles, strict=True):
            tag = job.origin or sha256(os.fsencode(f"{content}\n{style}")).hexdigest()[:8]
            if job is not owner:
                renamed[job] = append_tag(job, tag)
    return [renamed.get(job, job) for job in jobs]


def append_tag(job: Job, tag: str) -> Job:
    return replace(job, output=job.output.with_stem(f"{job.output.stem}-{tag}"))


def _get_stem(path: Path) -> str:
    """Every training run's model has the same file name, so it is named after its directory."""
    if path == STDIO:
        return "stdin"
    return resolve_path(path).parent.name if path.name == RUN_MODEL else path.stem
