"""Publication of `features_info` so that it is not overtaken by the frames that it describes."""

import threading
import time
from collections import deque
from dataclasses import replace

from superpoint_ros.messages.features_info import FeaturesInfo
from superpoint_ros.nodes.endpoints import SerializedPublisher

REPEAT_PERIOD_SECONDS = 0.1
MAX_UNACKNOWLEDGED_CHANGES = 8


class FeaturesInfoPublisher:
    """Publishes each change on `output`, and repeats it until every subscriber has acknowledged it.

    DDS orders messages only within a topic. A stalled subscriber loses messages in transit, and could recover the
    frames seconds before the features_info that precedes them.
    """

    def __init__(self, output: SerializedPublisher) -> None:
        self._output = output
        self._latest: FeaturesInfo | None = None
        self._unacknowledged: deque[FeaturesInfo] = deque(maxlen=MAX_UNACKNOWLEDGED_CHANGES)
        self._repeat_time = 0.0
        self._lock = threading.Lock()

    @property
    def is_awaited(self) -> bool:
        """Whether there is a subscriber, and nothing has been published."""
        return self._latest is None and self._output.has_subscribers

    def publish_if_changed(self, info: FeaturesInfo) -> None:
        """Call it before publishing the frame that `info` describes."""
        if info == self._latest:
            return
        with self._lock:
            if self._latest is not None:  # subscribers wait for the first message by themselves
                self._unacknowledged.append(replace(info, first_published_ns=time.time_ns()))
            self._output.publish(info.to_message())
            self._latest, self._repeat_time = info, time.monotonic() + REPEAT_PERIOD_SECONDS

    def repeat_unacknowledged(self) -> None:
        """Call it every REPEAT_PERIOD_SECONDS."""
        with self._lock:
            if self._unacknowledged and self._output.wait_for_acknowledgment(0):
                self._unacknowledged.clear()
            if time.monotonic() >= self._repeat_time:
                for info in self._unacknowledged:
                    self._output.publish(info.to_message())
