"""Partitioning a batch between processes that do not communicate."""

import os
import re
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from stylekit.errors import ConfigError

_HASH_RANGE = 2**64
_FIBONACCI_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 / golden ratio, whose multiples are spread most evenly.


class Shard(Struct, frozen=True):
    index: int = 0
    count: int = 1

    @classmethod
    def from_flag(cls, text: str | None) -> Shard:
        """Shard N is shard 0, so both 0..N-1 and 1..N cover the batch. torchrun's ranks subdivide it."""
        if not (fraction := _parse_fraction(text or "0/1")) or fraction[0] > fraction[1]:
            raise ConfigError(f"--shard: expected I/N with I at most N, such as 2/8, not {text}")
        (index, count), (rank, world_size) = fraction, _get_torchrun_rank()
        return cls(index % count * world_size + rank, count * world_size)

    def __contains__(self, relative_path: Path) -> bool:
        """Depends on the path alone. Paths that differ only by a counter are distributed evenly."""
        pattern, counter = relative_path.as_posix(), 0
        if match := re.fullmatch(r"(.*\D|)(\d+)(\D*)", relative_path.with_suffix("").as_posix(), re.DOTALL):
            pattern, counter = match[1] + match[3] + relative_path.suffix, int(match[2])
        offset = int.from_bytes(sha256(os.fsencode(pattern)).digest()[:8], "big")
        path_hash = (offset + counter * _FIBONACCI_MULTIPLIER) % _HASH_RANGE
        return path_hash * self.count // _HASH_RANGE == self.index


def _get_torchrun_rank() -> tuple[int, int]:
    """The rank and world size. Clusters set WORLD_SIZE without torchrun too, which must not drop jobs."""
    fraction = _parse_fraction(f"{os.environ.get('RANK')}/{os.environ.get('WORLD_SIZE')}")
    is_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    return fraction if is_torchrun and fraction and fraction[0] < fraction[1] else (0, 1)


def _parse_fraction(text: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"(\d{1,9})/([1-9]\d{0,8})", text)
    return (int(match[1]), int(match[2])) if match else None
