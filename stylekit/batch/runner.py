"""Executing a plan on a thread pool, and reporting the results in a deterministic order."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial

from stylekit.batch.job import Job, JobResult
from stylekit.batch.outputs import OutputStore
from stylekit.batch.planner import Plan
from stylekit.batch.scheduler import Scheduler, Task
from stylekit.batch.stylizer import JobStylizer
from stylekit.batch.worker import Worker, catch_job_errors
from stylekit.utils.signals import StopRequest, defer_stop_signals

_MAX_RUNNING_PIXELS = 150_000_000  # Bounds memory at any thread count.

type ReportFunction = Callable[[JobResult], None]


def run_plan(plan: Plan, report: ReportFunction, progress: bool = False, worker_count: int = 1) -> None:
    """Run `worker_count` tasks at a time, and call `report` for every job.

    A stop signal raises KeyboardInterrupt, but only after every finished job has been reported.
    """
    with defer_stop_signals() as stop:
        _BatchRunner(plan, report, progress, worker_count, stop).run_jobs()
    if stop.is_requested:
        raise KeyboardInterrupt


class _BatchRunner:
    def __init__(
        self, plan: Plan, report: ReportFunction, progress: bool, worker_count: int, stop: StopRequest
    ) -> None:
        self._plan, self._report, self._stop = plan, report, stop
        self._stylizer, self._store = JobStylizer(plan, progress), OutputStore(plan)
        self._worker = Worker(self._stylizer, plan, self._store, stop, worker_count)
        self._thread_count = worker_count + 2  # One more to read, and one to write.
        self._running: dict[Future[None], int] = {}  # With each task's pixel count.
        self._unreported: deque[Job] = deque()

    def run_jobs(self) -> None:
        jobs = list(filter(self._check_job, self._plan.jobs))
        pool = ThreadPoolExecutor(self._thread_count)
        scheduler = Scheduler(self._stylizer, jobs, pool.submit)
        self._unreported.extend(scheduler.get_report_order())
        try:
            tasks = scheduler.generate_tasks()
            while task := self._get_next_task(tasks):
                self._start_task(task, pool)
            self._wait_until(lambda: not self._running)
        except BaseException:
            self._stop.is_requested = True
            raise
        finally:
            self._shut_down_pool(pool)

    def _check_job(self, job: Job) -> bool:
        """Return whether `job` has to run. Otherwise report it, as skipped or failed."""
        with self._stop.allow_interrupt():
            outcome = catch_job_errors(job, partial(self._store.check_output, job))
            if outcome is not True:
                self._report(outcome or JobResult(job, "skipped"))
        return outcome is True

    def _get_next_task(self, tasks: Iterator[Task]) -> Task | None:
        stylizer = self._stylizer
        with self._stop.allow_interrupt():  # The model loads here.
            task = next(tasks, None)
            if task and any(stylizer.is_streaming(j) or stylizer.has_video_input(j) for j in task.contents):
                stylizer.load_model()
        return task

    def _start_task(self, task: Task, pool: ThreadPoolExecutor) -> None:
        # Work that may take minutes, or block on a pipe, stays in the main thread, which receives signals.
        is_slow = self._plan.config.stylize.refine or any(map(self._stylizer.is_streaming, task.contents))
        if is_slow or len(self._plan.jobs) == 1:
            self._wait_until(lambda: not self._running)
            self._worker.run_task(task)
        else:
            self._wait_until(lambda: not self._running or self._has_capacity(task))
            self._running[pool.submit(self._worker.run_task, task)] = task.pixel_count
        self._report_in_order()

    def _has_capacity(self, task: Task) -> bool:
        pixel_count = sum(self._running.values()) + task.pixel_count
        return len(self._running) < self._thread_count and pixel_count <= _MAX_RUNNING_PIXELS

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                del self._running[future]
                future.result()
            self._report_in_order()

    def _shut_down_pool(self, pool: ThreadPoolExecutor) -> None:
        try:
            pool.shutdown()
        finally:
            for job in self._unreported:
                if job in self._worker.results:
                    self._report(self._worker.results.pop(job))

    def _report_in_order(self) -> None:
        while self._unreported and self._unreported[0] in self._worker.results:
            self._report(self._worker.results.pop(self._unreported.popleft()))
