"""Process-wide settings. Only the CLI changes them: the library runs in its caller's process."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from stylekit.utils.threads import count_usable_cores

_HUGE_PAGE_HEAP_BYTES = 250 << 20


def tune_process(threads: int | None) -> None:
    """Call it before importing torch or NumPy, which read these environment variables at import."""
    # Idle threads that spin would take the cores from any other job on the machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.setswitchinterval(0.0005)  # A thread that is loading a graph needs the GIL only briefly.
    for name in ("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        if threads:
            os.environ[name] = str(threads)
        elif (core_count := count_usable_cores()) != os.process_cpu_count():
            os.environ.setdefault(name, str(core_count))  # torch ignores a cgroup's quota.
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        _tune_heap(libc)


def _tune_heap(libc: ctypes.CDLL) -> None:
    """Avoid page faults: without huge pages, a short command has some 50,000."""
    trim_threshold, mmap_threshold, max_arenas, advise_huge_pages = -1, -3, -8, 14
    # By default glibc returns each large array to the kernel, and the next one page-faults again.
    libc.mallopt(trim_threshold, 512 << 20)
    libc.mallopt(mmap_threshold, 256 << 20)
    # Every thread allocates from one heap, whose next part asks for huge pages, as NumPy's large arrays do.
    libc.mallopt(max_arenas, 1)
    libc.malloc.restype = ctypes.c_void_p
    if address := libc.malloc(_HUGE_PAGE_HEAP_BYTES):
        page = ctypes.c_void_p(address & -os.sysconf("SC_PAGESIZE"))
        libc.madvise(page, _HUGE_PAGE_HEAP_BYTES, advise_huge_pages)
        libc.free(ctypes.c_void_p(address))


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """For imports, whose objects are permanent. Until the command ends, collections skip them too."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        click.get_current_context().call_on_close(gc.unfreeze)


def configure_logging(quiet: bool) -> None:
    """Print the library's warnings as notes until the command ends, or with `quiet`, discard them."""
    import logging

    handler = logging.NullHandler() if quiet else logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Note: %(message)s"))
    (logger := logging.getLogger("stylekit")).addHandler(handler)
    click.get_current_context().call_on_close(lambda: logger.removeHandler(handler))
    if quiet:
        os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_VERBOSITY="error")


def reserve_standard_descriptors() -> None:
    """Open the null device on each closed standard descriptor, which an output file would otherwise reuse.

    `sys.stdin` and `sys.stdout` stay None, so that reading or writing an image there is still an error.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: PTH123, SIM115 (open until exit)


def discard_unwritable_output() -> None:
    """A failed write stays in stdout's buffer, and the flush at interpreter exit would report it again."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
