"""The threads that the core borrows, and what it requires of them."""

import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, wait
from dataclasses import dataclass

from superpoint_ros.core.errors import CoreError, ErrorCode

MAX_TASKS = 16
MAX_WORKERS = 4

Task = Callable[[int], None]


@dataclass(frozen=True)
class HostServices:
    """`parallel_for(count, workers, task)` runs task(0) to task(count - 1) on at most `workers` threads.

    It returns, or raises a task's error, only when no task is running any more.
    """

    parallel_for: Callable[[int, int, Task], None]
    workers: int = MAX_WORKERS


def _run_serially(count: int, _workers: int, task: Task) -> None:
    for index in range(count):
        task(index)


SERIAL = HostServices(_run_serially, workers=1)


def services_from(executor: Executor, workers: int = MAX_WORKERS) -> HostServices:
    """Return services that use the caller's thread pool. The calling thread counts as one of the `workers`."""

    def parallel_for(count: int, participants: int, task: Task) -> None:
        pending = deque(range(count))

        def run_pending_tasks() -> None:
            try:
                while True:
                    try:
                        index = pending.popleft()
                    except IndexError:
                        return
                    task(index)
            finally:
                pending.clear()  # after a failure, no further task starts

        futures = [executor.submit(run_pending_tasks) for _ in range(min(participants, count) - 1)]
        try:
            run_pending_tasks()
        finally:
            started = [future for future in futures if not future.cancel()]
            wait(started)
        for future in started:
            future.result()

    return HostServices(parallel_for, workers)


def check_float_environment() -> None:
    """Raise CoreError unless this thread rounds to nearest and keeps subnormals, as Python's own floats show."""
    ulp, smallest_normal = sys.float_info.epsilon, sys.float_info.min
    if 1 + 0.75 * ulp == 1 or 1 + 0.25 * ulp != 1:
        raise CoreError(ErrorCode.UNSUPPORTED_ENVIRONMENT, "thread", "the rounding mode is not round-to-nearest")
    if smallest_normal / 2 * 2 != smallest_normal:
        reason = "subnormals are flushed to zero, as torch.set_flush_denormal or a library built with -ffast-math does"
        raise CoreError(ErrorCode.UNSUPPORTED_ENVIRONMENT, "thread", reason)
