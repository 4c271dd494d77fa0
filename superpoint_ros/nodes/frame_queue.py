"""The queue between the executor thread and the worker thread."""

import threading
from collections import deque

from superpoint_ros.nodes.received_message import Frame


class FrameQueue:
    """A bounded queue that drops its oldest frame. With a `capacity` of 1, it holds only the newest."""

    def __init__(self, capacity: int) -> None:
        self._frames: deque[Frame] = deque(maxlen=capacity)
        self._condition = threading.Condition()
        self._is_closed = False

    def put(self, frame: Frame) -> bool:
        """Append `frame`, and return whether the oldest was dropped."""
        with self._condition:
            is_full = len(self._frames) == self._frames.maxlen
            self._frames.append(frame)
            self._condition.notify()
        return is_full

    def get(self) -> Frame | None:
        """Block until a frame is available. Return None once the queue is closed and empty."""
        with self._condition:
            self._condition.wait_for(lambda: self._frames or self._is_closed)
            return self._frames.popleft() if self._frames else None

    def clear(self) -> int:
        """Drop all frames, and return their number."""
        with self._condition:
            frame_count = len(self._frames)
            self._frames.clear()
        return frame_count

    def close(self) -> None:
        """Make `get` return None after the queued frames."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
