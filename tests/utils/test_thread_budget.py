import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stylekit.utils.threads import ThreadBudget, count_usable_cores, read_cpu_quota

TIMEOUT = 20  # Seconds, after which a wait is a deadlock.


def run_on_all_threads(threads):
    """Return the thread IDs. The barrier times out unless `threads.count` threads run concurrently."""
    barrier = threading.Barrier(threads.count, timeout=TIMEOUT)
    return set(
        threads.parallel_map(lambda _: (barrier.wait(), threading.get_ident())[1], range(threads.count))
    )


def test_results_are_in_input_order():
    finished_events = [threading.Event() for _ in range(4)]

    def wait_for_next_item(number):
        assert number == 3 or finished_events[number + 1].wait(TIMEOUT)
        finished_events[number].set()
        return -number

    assert ThreadBudget(4).parallel_map(wait_for_next_item, iter(range(4))) == [0, -1, -2, -3]
    assert ThreadBudget(4).parallel_map(wait_for_next_item, []) == []


@pytest.mark.parametrize("count", [1, 3])
def test_the_calling_thread_is_used_and_no_thread_outlives_the_call(count):
    before, thread_ids = threading.enumerate(), run_on_all_threads(ThreadBudget(count))
    assert len(thread_ids) == count and threading.get_ident() in thread_ids
    assert set(threading.enumerate()) <= set(before)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_nested_and_concurrent_calls_stay_within_the_budget(count):
    threads, active_calls, concurrency_samples = ThreadBudget(count), [], []

    def visit_leaf(number):
        active_calls.append(None)
        concurrency_samples.append(len(active_calls))
        threading.Event().wait(0.001)
        active_calls.pop()
        return number

    def count_leaves(depth):
        return sum(threads.parallel_map(count_leaves, [depth - 1] * 3)) if depth else visit_leaf(1)

    assert count_leaves(3) == 27 and max(concurrency_samples) <= count
    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(count_leaves, [3] * 3, timeout=TIMEOUT)) == [27] * 3
    assert max(concurrency_samples) <= count + 2 and len(run_on_all_threads(threads)) == count


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_propagates_and_cancels_pending_items(error, in_caller):
    threads, caller, started_items = ThreadBudget(2), threading.get_ident(), []
    barrier = threading.Barrier(2, timeout=TIMEOUT)

    def process_item(number):
        started_items.append(number)
        if number < 2:
            barrier.wait()
        if (threading.get_ident() == caller) == in_caller:
            raise error
        threading.Event().wait(0.001)

    with pytest.raises(error):
        threads.parallel_map(process_item, range(5000))
    assert len(started_items) < 5000 and len(run_on_all_threads(threads)) == 2


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/pod/app", {"pod/app/cpu.max": "800000 100000", "pod/cpu.max": "200000 100000"}, 2),
        (
            "3:cpu,cpuacct:/docker/id",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ("0::/", {}, math.inf),
    ],
)
def test_cpu_quota_is_read_from_either_cgroup_version(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("quota", "expected"), [(0.5, 1), (1.5, 2), (100, 64), (math.inf, 64)])
def test_thread_count_follows_the_cpu_quota(monkeypatch, quota, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr("stylekit.utils.threads.read_cpu_quota", lambda: quota)
    assert count_usable_cores() == expected
