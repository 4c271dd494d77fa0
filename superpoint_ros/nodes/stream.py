"""Delivery of synchronized frames to a worker thread, with every frame counted."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rclpy.node import Node

from superpoint_ros.datatypes import NANOSECONDS
from superpoint_ros.errors import SuperPointError
from superpoint_ros.messages.synchronizer import ApproximateTimeSynchronizer
from superpoint_ros.nodes.diagnostics import FrameStatistics, describe_error
from superpoint_ros.nodes.endpoints import AdaptiveSubscription, get_history_depth
from superpoint_ros.nodes.frame_queue import FrameQueue
from superpoint_ros.nodes.received_message import Frame, ReceivedMessage
from superpoint_ros.settings.nodes import NodeSettings

ERROR_LOG_PERIOD_SECONDS = 5.0
# rclpy holds the GIL for 0.3 ms to rebuild its wait set. After this pause, that overlaps the worker's native code.
HANDOFF_SECONDS = 0.001

FrameCallback = Callable[[Frame], dict[str, float] | None]  # returns measurements, or None for a skipped frame


class FrameTopic(NamedTuple):
    """A topic that contributes one message to each frame, and its accepted message types."""

    name: str
    type_names: tuple[str, ...]


class FrameStream:
    """Subscribes to `topics`, joins messages whose stamps differ by at most `tolerance_seconds`, and calls `callback`.

    The executor thread only receives, so that overload drops frames here, where they are counted in `statistics`.
    It calls `before_queueing` for each frame, before the worker can see that frame.
    """

    def __init__(
        self,
        node: Node,
        topics: list[FrameTopic],
        tolerance_seconds: float,
        settings: NodeSettings,
        statistics: FrameStatistics,
        callback: FrameCallback,
        before_queueing: Callable[[], None],
    ) -> None:
        self._logger, self._settings, self._statistics = node.get_logger(), settings, statistics
        self._callback, self._before_queueing = callback, before_queueing
        self._next_log_times: dict[str, float] = {}
        self._queue = FrameQueue(settings.queue_size if settings.lossless else 1)
        self._synchronizer = ApproximateTimeSynchronizer[ReceivedMessage](
            round(tolerance_seconds * NANOSECONDS), get_history_depth(settings), len(topics)
        )
        self._latest_frame_time = time.monotonic()
        self._latest_message_times = [self._latest_frame_time] * len(topics)
        self.subscriptions = [
            AdaptiveSubscription(
                node,
                *topic,
                callback=partial(self._receive, topic_index),
                on_error=self._report_bad_frame,
                on_lost=self._report_transport_loss,
                reliability=settings.reliability,
                keep_all=settings.lossless,
            )
            for topic_index, topic in enumerate(topics)
        ]
        self._is_worker_idle = True
        self._worker = threading.Thread(target=self._run_worker, name="frame_worker", daemon=True)
        self._worker.start()

    def subscribe(self) -> None:
        """Subscribe to every topic, or follow a change of its publishers."""
        if not self.subscriptions[0].is_subscribed:
            self._latest_frame_time = time.monotonic()
            self._latest_message_times = [self._latest_frame_time] * len(self.subscriptions)
        for subscription in self.subscriptions:
            subscription.match_publisher_qos()

    def unsubscribe(self) -> None:
        """Unsubscribe from every topic. Incomplete frames count as dropped."""
        for subscription in self.subscriptions:
            subscription.close()
        self._synchronizer.clear()
        self._report_unpaired_messages()

    def drain(self, should_continue: Callable[[], bool]) -> None:
        """Process every frame that has arrived, and stop. `should_continue` is polled until then."""
        while sum(subscription.take_message() for subscription in self.subscriptions):
            pass  # alternating between the topics, so that no synchronizer buffer overflows
        self.unsubscribe()
        self._queue.close()
        while self._worker.is_alive() and should_continue():
            self._worker.join(0.01)

    def close(self) -> None:
        """Stop after the current frame. Queued frames count as dropped."""
        self.unsubscribe()
        if frame_count := self._queue.clear():
            total = self._statistics.record_dropped(frame_count)
            if self._settings.lossless:
                self._logger.error(f"stopped with {frame_count} frames in the lossless queue ({total} lost in all)")
        self._queue.close()
        self._worker.join()

    def get_timeout_reason(self, timeout_seconds: float) -> str:
        """Return why no frame has arrived for `timeout_seconds`, or "" if one has."""
        cutoff_time = time.monotonic() - timeout_seconds
        for subscription, latest_time in zip(self.subscriptions, self._latest_message_times, strict=True):
            if not subscription.is_subscribed and subscription.has_publishers:
                return ""
            if latest_time < cutoff_time:
                cause = subscription.diagnose_timeout()
                return f"no message on {subscription.name} for over {timeout_seconds:g} s: {cause}"
        if len(self.subscriptions) > 1 and self._latest_frame_time < cutoff_time:
            names = " and ".join(subscription.name for subscription in self.subscriptions)
            cause = f"the stamps on {names} repeat, or differ by more than stereo_tolerance"
            return f"no pair for over {timeout_seconds:g} s: {cause}"
        return ""

    def _receive(self, topic_index: int, received: ReceivedMessage) -> None:
        self._latest_message_times[topic_index] = now = time.monotonic()
        frame: Frame | None = (received,)
        if len(self.subscriptions) > 1:
            frame = self._synchronizer.add(topic_index, received.stamp, received, received.data)
            self._report_unpaired_messages()
        if frame:
            self._latest_frame_time = now
            self._statistics.record_received(received.stamp)
            self._before_queueing()
            if self._queue.put(frame):
                self._report_queue_overflow()
            elif self._is_worker_idle:
                time.sleep(HANDOFF_SECONDS)

    def _run_worker(self) -> None:
        while (frame := self._queue.get()) is not None:
            start_time, self._is_worker_idle = time.perf_counter(), False
            try:
                measurements = self._callback(frame)
            except SuperPointError as error:
                self._report_bad_frame(error)
            except Exception as error:
                self._report_internal_error(error)
            else:
                if measurements is None:
                    self._statistics.record_skipped()
                else:
                    self._statistics.record_processed(time.perf_counter() - start_time, measurements)
            self._is_worker_idle = True

    def _report_bad_frame(self, error: SuperPointError) -> None:
        total = self._statistics.record_failure("bad", str(error))
        self._log_error("bad", f"skipped a frame ({total} so far): {error}")

    def _report_internal_error(self, error: Exception) -> None:
        self._statistics.record_failure("internal_errors", f"internal error: {error!r}")
        self._log_error("internal_errors", describe_error(error))

    def _report_queue_overflow(self) -> None:
        self._report_loss(1, f"the queue of {self._settings.queue_size} overflowed")

    def _report_transport_loss(self, message_count: int) -> None:
        self._report_loss(message_count, "the middleware did not deliver them (publisher overrun, or best-effort loss)")

    def _report_unpaired_messages(self) -> None:
        if message_count := self._synchronizer.dropped_count:
            self._synchronizer.dropped_count = 0
            self._report_loss(message_count, "no message of the other topic had a matching stamp", suggest_rate=False)

    def _report_loss(self, count: int, cause: str, suggest_rate: bool = True) -> None:
        total = self._statistics.record_dropped(count)
        if self._settings.lossless:
            rate = self._statistics.estimate_playback_rate()
            advice = f"; play the bag with --rate {rate:.2g} or less" if rate else "; play the bag more slowly"
            self._log_error(
                cause, f"lossless mode lost frames ({total} so far): {cause}{advice if suggest_rate else ''}"
            )

    def _log_error(self, category: str, message: str) -> None:
        """Throttle each category separately. rclpy's throttle is per call site, and outlasts an activation."""
        if (now := time.monotonic()) >= self._next_log_times.get(category, now):
            self._next_log_times[category] = now + ERROR_LOG_PERIOD_SECONDS
            self._logger.error(message)
