"""Name collisions between the commands that `xargs` makes of one list.

No such command sees the others' inputs. So each output records its origin, a hash of its inputs' paths, and a
job whose name is taken by another origin's output appends its own origin to the name.
"""

import os
from copy import replace
from hashlib import sha256
from pathlib import Path

from stylekit.batch.fingerprint import Fingerprinter, read_origin
from stylekit.batch.job import Job, get_builtin_name
from stylekit.batch.naming import append_tag
from stylekit.io.filesystem import resolve_parent, resolve_path


def assign_origin(job: Job) -> Job:
    """Paths are relative to the output's directory, so that moving a common parent changes nothing."""
    directory = resolve_path(job.output.parent)

    def describe_path(path: Path) -> str:
        return get_builtin_name(path) or os.path.relpath(resolve_parent(path), directory)

    text = f"{describe_path(job.content)}\n{describe_path(job.style)}"
    return replace(job, origin=sha256(os.fsencode(text)).hexdigest()[:8])


def avoid_other_origins(job: Job, fingerprinter: Fingerprinter) -> Job:
    """Tag `job.output` if an earlier run did, or if the file there is from other input paths."""
    if not job.origin or job.output.stem.endswith(job.origin):
        return job
    tagged_job = append_tag(job, job.origin)
    if os.path.lexists(tagged_job.output):
        return tagged_job
    if not os.path.lexists(job.output) or read_origin(job.output) in (None, job.origin):
        return job
    # The inputs may have been moved since their output was written.
    return job if job.if_exists == "skip" and fingerprinter.has_output(job) else tagged_job
