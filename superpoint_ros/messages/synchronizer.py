"""Association of messages from several topics by their header stamps. All stamps are in nanoseconds."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Generic, TypeVar

from superpoint_ros.datatypes import NANOSECONDS
from superpoint_ros.errors import InputError

Item = TypeVar("Item")
NOT_FOUND = -1


class RepeatedStampError(InputError):
    """Different messages of one topic have the same stamp, so one lost message would shift every later pair."""

    def __init__(self, stamp: int) -> None:
        super().__init__(
            f"different messages on one topic have the same header.stamp ({stamp / NANOSECONDS:.9f} s), so they "
            "cannot be paired with another topic: make the driver stamp each frame with its capture time"
        )


class StampSequence:
    """The stamps of one topic.

    Attributes:
        latest_stamp: None before the first message.
        interval: Between the last two distinct stamps; infinite until there are two.
        is_ambiguous: Whether different messages had `latest_stamp`.
    """

    def __init__(self) -> None:
        self.latest_stamp: int | None = None
        self.interval = math.inf
        self.is_ambiguous = False
        self._latest_data: bytes | None = None

    def append(self, stamp: int, data: bytes | None) -> None:
        """Record a message. A copy of the previous serialized `data` is the same frame, and not an ambiguity."""
        if stamp == self.latest_stamp:
            self.is_ambiguous |= data is None or data != self._latest_data
        elif self.latest_stamp is not None:
            self.interval, self.is_ambiguous = abs(stamp - self.latest_stamp), False
        self.latest_stamp, self._latest_data = stamp, data


class ApproximateTimeSynchronizer(Generic[Item]):
    """Joins one item from each of `topic_count` ordered topics, whose stamps differ by at most `tolerance`.

    The tolerance is limited to half of the frame interval, so that a frame never joins its neighbor's partner. Each
    topic buffers `queue_size` items. `dropped_count` counts the items that were discarded without a partner.
    """

    def __init__(self, tolerance: int, queue_size: int, topic_count: int = 2) -> None:
        self._tolerance = tolerance
        self._buffers: list[deque[tuple[int, Item]]] = [deque(maxlen=queue_size) for _ in range(topic_count)]
        self._sequences = [StampSequence() for _ in range(topic_count)]
        self.dropped_count = 0

    def add(self, topic_index: int, stamp: int, item: Item, data: bytes | None = None) -> tuple[Item, ...] | None:
        """Return the items, in topic order, of the frame that `item` completes, or None.

        Raise RepeatedStampError if `stamp` repeats on a topic, unless the serialized `data` shows a mere copy.
        """
        self._sequences[topic_index].append(stamp, data)
        if any(sequence.is_ambiguous and sequence.latest_stamp == stamp for sequence in self._sequences):
            self.clear()
            raise RepeatedStampError(stamp)
        own_buffer = self._buffers[topic_index]
        self.dropped_count += len(own_buffer) == own_buffer.maxlen
        own_buffer.append((stamp, item))

        tolerance = min(self._tolerance, *(sequence.interval / 2 for sequence in self._sequences))
        indices = [
            len(buffer) - 1
            if buffer is own_buffer
            else find_nearest_stamp((entry[0] for entry in buffer), stamp, tolerance)
            for buffer in self._buffers
        ]
        if NOT_FOUND in indices:
            return None
        # Topics are ordered, so the items before this frame can no longer find a partner.
        self.dropped_count += sum(indices)
        for buffer, index in zip(self._buffers, indices, strict=True):
            for _ in range(index):
                buffer.popleft()
        return tuple(buffer.popleft()[1] for buffer in self._buffers)

    def clear(self) -> None:
        """Discard the buffered items, and count them as dropped."""
        for buffer in self._buffers:
            self.dropped_count += len(buffer)
            buffer.clear()


def find_nearest_stamp(stamps: Iterable[int], stamp: int, tolerance: float) -> int:
    """Return the first index in `stamps` that is nearest to `stamp`, or NOT_FOUND if none is within `tolerance`."""
    offset, index = min(((abs(other - stamp), index) for index, other in enumerate(stamps)), default=(0, NOT_FOUND))
    return index if offset <= tolerance else NOT_FOUND
