"""The reference images on which photo mode fits one look for a whole batch.

Their selection depends neither on the shard nor on the argument order. Each output's fingerprint lists their
IDs, so that a rerun with `--skip-existing` finds them again after images have been added.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path
from textwrap import wrap

from PIL import Image

from stylekit.batch.fingerprint import Fingerprinter, read_fingerprint
from stylekit.batch.inputs import InputFiles
from stylekit.batch.job import Job
from stylekit.config.schema import StylizeConfig
from stylekit.errors import ImageError
from stylekit.inference.color_transfer.look import MAX_REFERENCE_COUNT
from stylekit.io.image.loading import load_draft
from stylekit.io.image.opening import open_source
from stylekit.io.video.formats import is_video_file
from stylekit.io.video.loading import load_still
from stylekit.models.spec import WORKING_SIDE

_ID_LENGTH = 8
_VIDEO_SAMPLE_TIMES = 2.0, 0.0  # In seconds, by preference: a clip may begin with a fade from black.


def select_references(
    jobs: Sequence[Job], options: StylizeConfig, fingerprinter: Fingerprinter
) -> tuple[Path, ...]:
    """Return the references, or () for a per-image fit, and set `fingerprinter.look_tag`.

    `jobs` are those of every shard.
    """
    if options.mode != "photo" or options.look != "shared":
        return ()
    contents = sorted({job.content for job in jobs})
    if len(contents) < 2:
        return ()
    paths_by_id = {_compute_id(path): path for path in contents if path.is_file()}
    stored_ids = _read_stored_ids(jobs, fingerprinter)
    ids = [reference_id for reference_id in stored_ids if reference_id in paths_by_id]
    if not ids:
        readable_ids = (x for x in sorted(paths_by_id) if _is_readable(paths_by_id[x]))
        ids = stored_ids = list(islice(readable_ids, MAX_REFERENCE_COUNT))
    fingerprinter.look_tag = "+" + "".join(stored_ids)
    return tuple(paths_by_id[reference_id] for reference_id in ids)


def load_references(paths: Iterable[Path], inputs: InputFiles) -> list[Image.Image]:
    """Decode at the working resolution. An unreadable file is omitted here, and fails its own job."""
    from stylekit.inference.color_transfer.texture import reduce_to_working_resolution

    images = []
    for path in paths:
        source, is_video = inputs.get_source(path), is_video_file(path)
        for start in _VIDEO_SAMPLE_TIMES if is_video else [0.0]:
            with suppress(ImageError):
                image = load_still(source, start) if is_video else load_draft(source, WORKING_SIDE)
                images.append(reduce_to_working_resolution(image))
                break
    return images


def _compute_id(path: Path) -> str:
    """From the name and size, since a content digest would make every shard read every file."""
    return sha256(os.fsencode(f"{path.name}/{path.stat().st_size}")).hexdigest()[:_ID_LENGTH]


def _read_stored_ids(jobs: Iterable[Job], fingerprinter: Fingerprinter) -> list[str]:
    for job in jobs:
        if job.if_exists == "skip" and os.path.lexists(job.output):
            with suppress(ImageError):
                tag = (read_fingerprint(job.output) or "").partition("+")[2]
                if tag and fingerprinter.is_complete(job):
                    return wrap(tag, _ID_LENGTH)[:MAX_REFERENCE_COUNT]
    return []


def _is_readable(path: Path) -> bool:
    if is_video_file(path):
        return True
    with suppress(ImageError), open_source(path):
        return True
    return False
