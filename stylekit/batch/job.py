"""A job, which produces one output, and its result."""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from stylekit.styles import STYLE_DIRECTORY

STDIO = Path("-")
# "update" replaces only a file that stylekit wrote. "number" takes the next unused numeric suffix.
type IfExists = Literal["refuse", "replace", "update", "skip", "number"]


class Job(Struct, frozen=True):
    content: Path
    style: Path
    output: Path
    if_exists: IfExists = "refuse"
    contents: tuple[Path, ...] = ()  # Of a LUT or a contact sheet, whose `content` is the first argument.
    styles: tuple[Path, ...] = ()  # Of a contact sheet.
    origin: str = ""  # See `origins.py`.


class JobResult(Struct, frozen=True):
    job: Job
    status: Literal["written", "skipped", "failed", "planned"]
    error: str | None = None  # Also with "written", if part of the input was unreadable.
    notes: tuple[str, ...] = ()
    size: tuple[int, int] | None = None
    seconds: float | None = None

    def to_record(self) -> dict[str, Any]:
        """The fields of one line of `--json`."""
        return {
            "content": str(self.job.content),
            "style": get_builtin_name(self.job.style) or str(self.job.style),
            "output": None if self.status == "failed" else str(self.job.output),
            "status": self.status,
            "error": self.error,
            "size": self.size,
            "seconds": self.seconds and round(self.seconds, 3),
        }


def get_builtin_name(style: Path) -> str | None:
    return style.stem if style.parent == STYLE_DIRECTORY else None
