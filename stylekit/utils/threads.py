"""CPU core counting, and a thread budget shared by the images of a batch and the tiles of an image."""

import math
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any


def count_usable_cores() -> int:
    """The number of CPUs in the process's affinity mask, limited by its cgroup's CPU quota."""
    return math.ceil(min(os.process_cpu_count() or 1, read_cpu_quota()))


def read_cpu_quota(root: Path = Path("/")) -> float:
    """The smallest quota, in CPUs, of the process's cgroup and its ancestors; infinity if there is none."""
    quota = math.inf
    with suppress(OSError):  # Only Linux has cgroups.
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers:
                mount, names = root / "sys/fs/cgroup", ["cpu.max"]
            elif "cpu" in controllers.split(","):  # cgroup v1
                mount, names = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            # A container may have its own cgroup mounted as the root, so missing directories are skipped.
            group = PurePosixPath(path.lstrip("/"))
            for directory in (group, *group.parents):
                with suppress(OSError):
                    limit, period = " ".join((mount / directory / name).read_text() for name in names).split()
                    if limit not in ("max", "-1"):
                        quota = min(quota, int(limit) / int(period))
    return quota


class ThreadBudget:
    """The calling thread processes items itself, joined by up to `count - 1` extra threads across all calls.

    Calls may therefore nest, or come from many threads, without deadlock. No thread outlives its call.
    """

    def __init__(self, count: int) -> None:
        self.count, self._semaphore = count, threading.Semaphore(count - 1)

    def parallel_map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        pending = list(enumerate(items))[::-1]
        results: list[Any] = [None] * len(pending)
        errors: list[BaseException] = []
        threads: list[threading.Thread] = []

        def process_next_item() -> bool:
            try:
                index, item = pending.pop()
            except IndexError:
                return False
            results[index] = function(item)
            return True

        def run_thread() -> None:
            try:
                while process_next_item():
                    pass
            except BaseException as error:
                errors.append(error)
                pending.clear()
            finally:
                self._semaphore.release()

        try:
            while pending:
                while len(pending) > 1 and self._semaphore.acquire(blocking=False):
                    threads.append(threading.Thread(target=run_thread))
                    threads[-1].start()
                process_next_item()
        finally:
            pending.clear()
            for thread in threads:
                thread.join()
        if errors:
            raise errors[0]
        return results
