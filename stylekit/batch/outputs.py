"""Writing job outputs under each job's `if_exists` policy."""

import os
import sys
from collections.abc import Callable
from copy import replace
from itertools import count, filterfalse
from pathlib import Path

from stylekit.batch.fingerprint import read_fingerprint
from stylekit.batch.job import STDIO, Job
from stylekit.batch.naming import append_tag
from stylekit.batch.origins import avoid_other_origins
from stylekit.batch.planner import Plan
from stylekit.errors import OutputExistsError, WriteError, wrap_errors
from stylekit.io.filesystem import (
    FileData,
    check_directory,
    check_provenance,
    check_replaceable,
    is_special_file,
    resolve_path,
    write_file,
    write_stream,
)
from stylekit.io.video.sequences import get_frame_path


class OutputStore:
    def __init__(self, plan: Plan, check_directory: Callable[[Path], None] = check_directory) -> None:
        self._plan, self._check_directory = plan, check_directory
        self._writable_directories: set[Path] = set()
        self._retried_jobs: set[Job] = set()

    def check_output(self, job: Job) -> bool:
        """Return whether `job` has to run. Raise if its output could not be written."""
        if job.output == STDIO:
            return True
        job = avoid_other_origins(job, self._plan.fingerprinter)
        if self._plan.writes_sequence(job):  # Frame 1 is renamed last, so it represents the sequence.
            job = replace(job, output=get_frame_path(job.output, 1))
        directory = job.output.parent
        if job.if_exists == "skip" and os.path.lexists(job.output):
            if self._plan.fingerprinter.is_complete(job):
                return False
            if not self._plan.fingerprinter.is_incomplete(job):
                raise _build_conflict_error(job)
            self._retried_jobs.add(job)  # So that the corrupt input is reported again.
        if self._should_replace(job):
            check_replaceable(job.output)
            if job.if_exists == "update":
                check_provenance(job.output, read_fingerprint, "choose another name, or add --overwrite")
            if is_special_file(job.output):
                if len(self._plan.jobs) > 1:  # A batch must not block on a pipe that has no reader.
                    raise WriteError(f"cannot write {job.output}: it is not a regular file")
                return True
            if job.output.is_symlink():
                directory = resolve_path(job.output).parent
        if directory not in self._writable_directories:
            self._check_directory(directory)
            self._writable_directories.add(directory)
        return True

    def write_output(self, job: Job, data: FileData) -> Path | None:
        """Return the path written, or None if `job` is skipped because another process has completed it."""
        if job.output == STDIO:
            with wrap_errors(WriteError, "write to standard output", OSError):
                write_stream(sys.stdout.buffer, data)
            return STDIO
        while True:  # Another process may create the file at any time.
            job = avoid_other_origins(job, self._plan.fingerprinter)
            path = choose_output_path(job)
            is_unclaimed = bool(job.origin) and not os.path.lexists(path)
            try:
                should_replace = self._should_replace(job) and not is_unclaimed
                write_file(path, data, should_replace, self._plan.protected_inputs)
                return path
            except OutputExistsError:
                if job.if_exists == "number" or is_unclaimed:
                    continue
                if job.if_exists != "skip":
                    raise
                if self._plan.fingerprinter.is_complete(job):
                    return None
                raise _build_conflict_error(job) from None

    def _should_replace(self, job: Job) -> bool:
        return job.if_exists in ("replace", "update") or job in self._retried_jobs


def choose_output_path(job: Job) -> Path:
    """`job.output`, or with the policy "number", the first unused name."""
    if job.if_exists != "number" or not os.path.lexists(job.output):
        return job.output
    return next(filterfalse(os.path.lexists, (append_tag(job, str(number)).output for number in count(2))))


def _build_conflict_error(job: Job) -> OutputExistsError:
    cause = (
        "was made from other inputs or controls"
        if read_fingerprint(job.output)
        else "has no stylekit fingerprint"
    )
    return OutputExistsError(
        f"{job.output} conflicts with the result for {job.content}: it {cause}; move it, or use --overwrite"
    )
