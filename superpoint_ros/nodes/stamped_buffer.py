"""Lookup of a secondary topic's message, such as a depth image, by the stamp of a frame."""

import math
import threading
from collections import deque
from collections.abc import Callable

from superpoint_ros.datatypes import NANOSECONDS
from superpoint_ros.messages.synchronizer import NOT_FOUND, RepeatedStampError, StampSequence, find_nearest_stamp
from superpoint_ros.nodes.base import FrameNode
from superpoint_ros.nodes.endpoints import get_pipeline_depth
from superpoint_ros.nodes.received_message import ReceivedMessage

LIVE_TIMEOUT_SECONDS = 0.5
LOSSLESS_TIMEOUT_SECONDS = 4.0  # Fast DDS may retransmit only at its next heartbeat, after 3 s


class StampedBuffer:
    """Holds the last `capacity` messages. The executor thread adds, and the worker thread looks up.

    Unlike a synchronizer, it lets a frame be processed when its partner is missing. `tolerance` is in nanoseconds.
    """

    def __init__(self, tolerance: int, capacity: int, timeout_seconds: float) -> None:
        self._tolerance, self._timeout_seconds = tolerance, timeout_seconds
        self._messages: deque[ReceivedMessage] = deque(maxlen=capacity)
        self._sequence, self._query_sequence = StampSequence(), StampSequence()
        self._min_interval = math.inf
        self._condition = threading.Condition()
        self.is_silent = False  # a lookup timed out, and no message has arrived since

    def add(self, received: ReceivedMessage) -> None:
        """Append a message of the secondary topic."""
        with self._condition:
            self._sequence.append(received.stamp, received.data)
            self._min_interval = min(self._min_interval, self._sequence.interval)  # a loss lengthens the latest one
            self._messages.append(received)
            self.is_silent = False
            self._condition.notify()

    def find_nearest(self, query: ReceivedMessage) -> ReceivedMessage | None:
        """Return the message whose stamp is nearest to that of `query`, or None if none is within the tolerance.

        Block while a nearer one may still arrive. Raise RepeatedStampError if either stamp is ambiguous.
        """
        stamp, previous_stamp = query.stamp, self._query_sequence.latest_stamp
        self._query_sequence.append(stamp, query.data)
        if self._query_sequence.is_ambiguous:
            raise RepeatedStampError(stamp)
        with self._condition:
            if previous_stamp is not None and stamp < previous_stamp:  # a bag looped
                self._discard_previous_loop(stamp)
            if not self._condition.wait_for(lambda: self.is_silent or self._is_final(stamp), self._timeout_seconds):
                self.is_silent = True
            index = self._find_index(stamp, self._tolerance)
            if index == NOT_FOUND:
                return None
            for _ in range(index):
                self._messages.popleft()
            nearest = self._messages[0]
            if any(other.stamp == nearest.stamp and other.data != nearest.data for other in self._messages):
                raise RepeatedStampError(nearest.stamp)
            return nearest

    def _discard_previous_loop(self, stamp: int) -> None:
        """Discard the messages up to the first step back in time, which may not have arrived yet."""
        previous_stamp = stamp + self._tolerance
        while self._messages and self._messages[0].stamp > previous_stamp:
            previous_stamp = self._messages.popleft().stamp

    def _is_final(self, stamp: int) -> bool:
        """Return whether no future message can be nearer to `stamp` than the buffered ones."""
        if self._messages and self._messages[-1].stamp >= stamp:
            return True
        interval = self._min_interval
        max_offset = min(interval / 4, self._tolerance) if math.isfinite(interval) else 0  # half, less jitter
        return self._find_index(stamp, max_offset) != NOT_FOUND

    def _find_index(self, stamp: int, tolerance: float) -> int:
        return find_nearest_stamp((message.stamp for message in self._messages), stamp, tolerance)


class BufferedInput:
    """A `subscription` that fills a `buffer` whenever `is_needed()`. Create it in `start_processing`."""

    def __init__(
        self,
        node: FrameNode,
        topic: str,
        type_names: tuple[str, ...],
        tolerance_seconds: float,
        is_needed: Callable[[], bool],
    ) -> None:
        settings = node.node_settings
        timeout_seconds = LOSSLESS_TIMEOUT_SECONDS if settings.lossless else LIVE_TIMEOUT_SECONDS
        self.buffer = StampedBuffer(
            round(tolerance_seconds * NANOSECONDS), get_pipeline_depth(settings), timeout_seconds
        )
        self.subscription = node.create_input(
            topic, type_names, self.buffer.add, is_needed=lambda: settings.lossless or is_needed()
        )
