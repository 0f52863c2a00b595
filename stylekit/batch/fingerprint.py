"""Output fingerprints: a digest of a job's input bytes and controls, stored in the output's metadata."""

import hashlib
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from stylekit.batch.inputs import InputFiles, get_model_file
from stylekit.batch.job import Job
from stylekit.config.schema import StylizeConfig
from stylekit.controls import list_control_paths
from stylekit.errors import ImageError
from stylekit.io.filesystem import is_special_file
from stylekit.io.image.encoding import (
    CUBE_SUFFIX,
    FINGERPRINT_PREFIX,
    read_cube_fingerprint,
    read_image_fingerprint,
)
from stylekit.io.video.formats import is_video_file
from stylekit.io.video.loading import read_video_fingerprint
from stylekit.models.spec import BUNDLED
from stylekit.utils.paths import expand_path


def read_fingerprint(path: Path) -> str | None:
    """None for any file that stylekit did not write."""
    if is_special_file(path):
        return None
    suffix = path.suffix.lower()
    if suffix == CUBE_SUFFIX:
        text = read_cube_fingerprint(path)
    elif suffix == ".gif" or is_video_file(path):
        text = read_video_fingerprint(path)
    else:
        text = read_image_fingerprint(path)
    return text if isinstance(text, str) and text.partition(" ")[0] == FINGERPRINT_PREFIX else None


def read_origin(path: Path) -> str | None:
    """The `Job.origin` that follows the digest, if the job had one."""
    return _split_fingerprint(read_fingerprint(path) or "")[1].partition("+")[0].strip() or None


def mark_incomplete(path: Path, fingerprint: str) -> None:
    """Patch a clip's `fingerprint`. Its header is written before any corruption of the input is detected."""
    import mmap

    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        start = data.find(fingerprint.encode())
        if start < 0:
            return
        end = start + len(fingerprint)
        data[start:end] = _to_incomplete_fingerprint(fingerprint).encode()
        if data[:4] == b"\x89PNG":  # A numbered frame, whose text chunk ends in a checksum.
            data[end : end + 4] = zlib.crc32(data[data.rfind(b"tEXt", 0, start) : end]).to_bytes(4)


def _to_incomplete_fingerprint(fingerprint: str) -> str:
    digest, remainder = _split_fingerprint(fingerprint)
    return digest.replace(" ", " partial-")[: len(digest)] + remainder


def _split_fingerprint(fingerprint: str) -> tuple[str, str]:
    """Return the prefix with the digest, and the remainder: an optional " ORIGIN", then "+LOOK"."""
    digest = " ".join(fingerprint.partition("+")[0].split(" ")[:2])
    return digest, fingerprint[len(digest) :]


def _have_same_digest(first: str, second: str) -> bool:
    return _split_fingerprint(first)[0] == _split_fingerprint(second)[0]


class Fingerprinter:
    """Paths, device, precision and release are excluded, so that a batch can resume on another machine."""

    def __init__(self, options: StylizeConfig, inputs: InputFiles) -> None:
        self._options, self._inputs = options, inputs
        self.look_tag = ""  # "+" and the IDs of a shared look's references. It is stored, but not compared.

    def compute_fingerprint(self, job: Job) -> str:
        contents = sorted(map(self._inputs.compute_digest, job.contents or [job.content]))
        styles = [self._inputs.compute_digest(get_model_file(style)) for style in job.styles or [job.style]]
        digest = hashlib.sha256(b"".join([*contents, *styles, self._encoded_options]))
        return f"{FINGERPRINT_PREFIX} {digest.hexdigest()[:32]} {job.origin}".rstrip() + self.look_tag

    def is_complete(self, job: Job) -> bool:
        """Whether `job.output` has this job's fingerprint."""
        stored = read_fingerprint(job.output)
        return stored is not None and _have_same_digest(stored, self.compute_fingerprint(job))

    def is_incomplete(self, job: Job) -> bool:
        """Whether `job.output` is this job's result, without the corrupt part of its input."""
        stored = read_fingerprint(job.output)
        return stored is not None and _have_same_digest(
            stored, _to_incomplete_fingerprint(self.compute_fingerprint(job))
        )

    def has_output(self, job: Job) -> bool:
        with suppress(ImageError):  # An unreadable input fails its job later.
            return self.is_complete(job) or self.is_incomplete(job)
        return False

    @cached_property
    def _encoded_options(self) -> bytes:
        options, paths = self._options, list_control_paths(self._options)
        if options.model not in (None, BUNDLED):
            paths.append(get_model_file(expand_path(str(options.model))))
        without_paths = msgspec.structs.asdict(options) | {
            "model": None,
            "mask": bool(options.mask) or None,
            "detail_mask": bool(options.detail_mask) or None,
            "sheet": bool(options.sheet) or None,
            "blend": tuple(weight for _, weight in options.blend),
            "format": None,  # The output's name determines it.
            "region": ("",) * len(options.region),
        }
        # Defaults are omitted, so that a control added in a later release keeps older fingerprints valid.
        defaults = StylizeConfig()
        overrides = {name: value for name, value in without_paths.items() if value != getattr(defaults, name)}
        return msgspec.json.encode([overrides, list(map(self._inputs.compute_digest, paths))], order="sorted")
