"""What `stylize` prints: paths or JSON on stdout, and everything else on stderr."""

import json
import os
import sys
from collections import Counter
from contextlib import nullcontext
from typing import Any

import click

from stylekit.batch.job import STDIO, JobResult


class ResultPrinter:
    def __init__(self, job_count: int, as_json: bool, quiet: bool, progress: bool = True) -> None:
        self._job_count, self._as_json, self._quiet = job_count, as_json, quiet
        self._status_counts: Counter[str] = Counter()
        self._printed_lines: set[str] = set()
        self._progress_bar: Any = None
        self.has_errors = False
        if progress and job_count > 1 and not quiet and sys.stderr.isatty():
            from tqdm import tqdm

            self._progress_bar = tqdm(total=job_count, unit="image")

    def print_note(self, text: str) -> None:
        if not self._quiet:
            self._print_once(f"Note: {text}")

    def print_error(self, text: str) -> None:
        self.has_errors = True
        self._print_once(f"Error: {text}")

    def print_result(self, result: JobResult) -> None:
        self._status_counts[result.status] += 1
        if result.error:
            self.print_error(result.error)
        for note in result.notes:
            self.print_note(note)
        if self._as_json:
            self._print_line(json.dumps(result.to_record()))
        elif result.status == "planned" or (result.status == "written" and result.job.output != STDIO):
            self._print_line(os.fsencode(result.job.output))
        if self._progress_bar is not None:
            self._progress_bar.update()

    def close(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()
        counts = self._status_counts
        has_summary = counts["skipped"] or counts["planned"] or (self._job_count > 1 and counts["written"])
        if has_summary and not self._quiet:
            click.echo(", ".join(f"{count} {status}" for status, count in counts.items()), err=True)

    def _print_once(self, line: str) -> None:
        if line not in self._printed_lines:  # A bad style fails many jobs, and is reported once.
            self._printed_lines.add(line)
            self._print_line(line, err=True)

    def _print_line(self, line: str | bytes, err: bool = False) -> None:
        with nullcontext() if self._progress_bar is None else self._progress_bar.external_write_mode():
            click.echo(line, err=err)
