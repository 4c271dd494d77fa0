"""SIGINT, SIGTERM and SIGHUP: every command stops in order if it can, and within two seconds in any case."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

from superpoint_ros.io.atomic_output import close_open_outputs

SHUTDOWN_TIMEOUT_SECONDS = 1.5
SIGNAL_EXIT_BASE = 128

_received_signals: list[int] = []
_is_deferred = threading.Event()


class Interrupted(BaseException):
    """Raised in the main thread by the first signal, so that `with` blocks clean up."""


@contextmanager
def handle_signals() -> Iterator[None]:
    """Run a command. After a signal, the process exits with 128 plus its number instead of returning."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        numbers.append(signal.SIGHUP)
    # Python runs a handler only between bytecodes, but writes to the wakeup descriptor even during a native call.
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)
    threading.Thread(target=_run_watchdog, args=(read_descriptor, numbers), daemon=True).start()
    with ExitStack() as restore:
        restore.callback(os.close, write_descriptor)
        restore.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(write_descriptor))
        for number in numbers:
            restore.callback(signal.signal, number, signal.signal(number, _on_signal))
        try:
            yield
        finally:
            if _received_signals:
                _exit_process(_received_signals[0])


@contextmanager
def defer_signals() -> Iterator[Callable[[], bool]]:
    """Suppress Interrupted, and yield a function that tells whether a signal has arrived.

    The caller polls it and stops between two writes. The shutdown timeout still applies.
    """
    _is_deferred.set()
    try:
        yield lambda: bool(_received_signals)
    finally:
        _is_deferred.clear()


def _on_signal(number: int, _frame: object) -> None:
    _received_signals.append(number)
    if len(_received_signals) == 1 and not _is_deferred.is_set():
        raise Interrupted


def _run_watchdog(read_descriptor: int, numbers: list[int]) -> None:
    with open(read_descriptor, "rb", buffering=0) as pipe:
        while received := pipe.read(1):
            if received[0] in numbers:
                time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
                _exit_process(received[0])


def _exit_process(signal_number: int) -> NoReturn:
    """Exit without joining worker threads, which may be in a native call that lasts minutes."""
    try:
        close_open_outputs()
        _kill_child_processes()
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
    finally:
        os._exit(SIGNAL_EXIT_BASE + signal_number)


def _kill_child_processes() -> None:
    import psutil

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
