"""The node executables. Heavy imports follow the signal handlers, so that Ctrl-C is clean from the start."""

import gc
import importlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from superpoint_ros.errors import SuperPointError, require_extra

if TYPE_CHECKING:
    from superpoint_ros.nodes.base import FrameNode

SHUTDOWN_TIMEOUT_SECONDS = 1.5
SPIN_TIMEOUT_SECONDS = 0.2
ERROR_LOG_PERIOD_SECONDS = 5.0


def superpoint_node() -> None:
    """The `superpoint_node` executable."""
    _exit_process(_run_node("extractor_node", "ExtractorNode"))


def matcher_node() -> None:
    """The `matcher_node` executable."""
    _exit_process(_run_node("matcher_node", "MatcherNode"))


def odometry_node() -> None:
    """The `odometry_node` executable."""
    _exit_process(_run_node("odometry_node", "OdometryNode"))


def _exit_process(status: int) -> NoReturn:
    """Skip the interpreter's finalization, which can take seconds and in which the watchdog thread cannot run."""
    gc.collect()  # destroys the DDS participant, which announces its exit and removes its shared memory
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _run_node(module_name: str, class_name: str) -> int:
    stop_requested = _install_signal_handlers()
    # The `threads` parameter is the node's only parallelism. An idle BLAS thread would spin between frames.
    for variable in ("OPENCV_FOR_THREADS_NUM", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    try:
        with require_extra("ros"):
            import rclpy
            from rclpy.signals import SignalHandlerOptions

            module = importlib.import_module(f"superpoint_ros.nodes.{module_name}")
        create_node: Callable[[], FrameNode] = getattr(module, class_name)
        # rclpy's own handlers would invalidate the context while the worker uses it, and skip on_shutdown.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        try:
            node = create_node()
            node.stop_requested = stop_requested
            return _spin_node(node)
        finally:
            rclpy.shutdown()
    except SuperPointError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _install_signal_handlers() -> threading.Event:
    """Return an event that SIGINT, SIGTERM and SIGHUP set. The process exits SHUTDOWN_TIMEOUT_SECONDS later at most.

    A watchdog thread reads the wakeup descriptor, because Python runs no handler while the main thread is in native
    code, such as a model's compilation.
    """
    stop_requested = threading.Event()
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())

    def run_watchdog() -> None:
        reader.recv(1)
        stop_requested.set()
        time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(0)

    threading.Thread(target=run_watchdog, name="shutdown_watchdog", daemon=True).start()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, lambda _number, _frame: None)
    return stop_requested


def _spin_node(node: "FrameNode") -> int:
    from rclpy.lifecycle import TransitionCallbackReturn

    from superpoint_ros.nodes import rclpy_compat
    from superpoint_ros.nodes.diagnostics import describe_error

    executor = rclpy_compat.create_executor()
    executor.add_node(node)
    try:
        if node.node_settings.autostart:
            for trigger_transition in (node.trigger_configure, node.trigger_activate):
                if not node.stop_requested.is_set() and trigger_transition() != TransitionCallbackReturn.SUCCESS:
                    return 1
        while not node.stop_requested.is_set():
            try:
                executor.spin_once(timeout_sec=SPIN_TIMEOUT_SECONDS)
            except Exception as error:  # no message or request may end the node
                node.get_logger().error(describe_error(error), throttle_duration_sec=ERROR_LOG_PERIOD_SECONDS)
        return 0
    finally:
        if rclpy_compat.get_state_label(node) != "finalized":
            node.trigger_shutdown()
        executor.shutdown()
        node.destroy_node()
