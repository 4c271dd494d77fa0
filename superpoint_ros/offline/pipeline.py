"""Runs the stages of a command on several threads, in order and with bounded memory."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

QUEUE_SIZE = 2
POLL_SECONDS = 0.05
STOP_TIMEOUT_SECONDS = 0.2


class StoppedError(Exception):
    """`should_stop` returned true before the last item."""


def iter_in_background(
    items: Iterable[Item], should_stop: Callable[[], bool] = lambda: False
) -> Generator[Item, None, None]:
    """Advance `items` on another thread, and yield them. An exception from `items` is raised in its position.

    Raises:
        StoppedError: Within POLL_SECONDS of `should_stop` returning true, even while an item takes minutes. The
            other thread may then still be running.
    """
    results: queue.Queue[tuple[Item] | BaseException | None] = queue.Queue(QUEUE_SIZE)
    is_cancelled = threading.Event()

    def produce() -> None:
        try:
            with closing(_wrap_items(items)) as wrapped_items:
                for wrapped_item in wrapped_items:
                    results.put(wrapped_item)
                    if is_cancelled.is_set():
                        return
            results.put(None)
        except BaseException as error:
            results.put(error)

    producer = threading.Thread(target=produce, daemon=True)
    producer.start()
    try:
        while not should_stop():
            try:
                result = results.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if result is None:
                return
            if isinstance(result, BaseException):
                raise result
            yield result[0]
        raise StoppedError
    finally:
        is_cancelled.set()
        while producer.is_alive():
            with suppress(queue.Empty):
                while True:
                    results.get_nowait()
            producer.join(STOP_TIMEOUT_SECONDS)
            if should_stop():
                break


def map_in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each item in order, computed by `worker_count` threads."""
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(worker_count)
    try:
        with closing(_submit_items(pool, function, items)) as futures:
            for future in futures:
                pending.append(future)
                if len(pending) > worker_count + QUEUE_SIZE:
                    yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _submit_items(
    pool: ThreadPoolExecutor, function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Future[Result], None, None]:
    """Yield a future for each item, and one for an exception from `items`, so that it follows the earlier results."""
    with closing(_wrap_items(items)) as wrapped_items:
        try:
            for (item,) in wrapped_items:
                yield pool.submit(function, item)
        except Exception as error:
            failure: Future[Result] = Future()
            failure.set_exception(error)
            yield failure


def _wrap_items(items: Iterable[Item]) -> Generator[tuple[Item], None, None]:
    """Yield each item in a tuple. Closing this closes `items` too, and so the stages before it."""
    try:
        for item in items:
            yield (item,)
    finally:
        if isinstance(items, Generator):
            items.close()
