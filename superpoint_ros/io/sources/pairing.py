"""Pairs each frame with the right camera's or the depth frame, by the nodes' rules, and keeps unpaired frames."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from superpoint_ros.datatypes import NANOSECONDS
from superpoint_ros.errors import InputError
from superpoint_ros.io.sources.frame import Frame, PassthroughMessage
from superpoint_ros.io.sources.source import Sensors, SourceOptions
from superpoint_ros.messages import cdr
from superpoint_ros.messages.synchronizer import (
    NOT_FOUND,
    ApproximateTimeSynchronizer,
    RepeatedStampError,
    find_nearest_stamp,
)

PRIMARY, SECONDARY = 0, 1
QUEUE_SIZE = 64  # frames by which one topic may lag behind the other

# A frame with its stream, PRIMARY or SECONDARY, or a message to pass through.
StreamItem = tuple[int, Frame] | PassthroughMessage


class _Pairer(ABC):
    """Holds primary frames until their partner is known, and releases them in order."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = round(tolerance * NANOSECONDS)
        self._frames: deque[Frame] = deque()
        self.error: InputError | None = None

    @abstractmethod
    def add(self, stream: int, frame: Frame) -> Iterator[Frame]:
        """Add a `frame` of `stream`, and yield the primary frames that it resolves."""

    def flush(self) -> Iterator[Frame]:
        """Yield the remaining primary frames."""
        while self._frames:
            yield self._release_frame()

    def _release_frame(self) -> Frame:
        return replace(self._frames.popleft(), is_unpaired=True)


class _StereoPairer(_Pairer):
    def __init__(self, tolerance: float) -> None:
        super().__init__(tolerance)
        self._synchronizer = ApproximateTimeSynchronizer[Frame](self._tolerance, QUEUE_SIZE)

    def add(self, stream: int, frame: Frame) -> Iterator[Frame]:
        if stream == PRIMARY:
            self._frames.append(frame)
        try:
            pair = self._synchronizer.add(stream, cdr.get_stamp(frame.header), frame)
        except RepeatedStampError as error:
            self.error, pair = error, None
        if pair:
            while self._frames[0] is not pair[PRIMARY]:
                yield self._release_frame()
            yield replace(self._frames.popleft(), right=pair[SECONDARY])
        elif len(self._frames) > QUEUE_SIZE:
            yield self._release_frame()


class _DepthPairer(_Pairer):
    """A frame takes the depth of the nearest stamp, which is known once a depth frame is at least as new."""

    def __init__(self, tolerance: float) -> None:
        super().__init__(tolerance)
        self._depth_frames: deque[tuple[int, Frame]] = deque(maxlen=QUEUE_SIZE)

    def add(self, stream: int, frame: Frame) -> Iterator[Frame]:
        if stream == PRIMARY:
            self._frames.append(frame)
        else:
            self._depth_frames.append((cdr.get_stamp(frame.header), frame))
        while len(self._frames) > QUEUE_SIZE or (
            self._frames and self._depth_frames and self._depth_frames[-1][0] >= cdr.get_stamp(self._frames[0].header)
        ):
            yield self._release_frame()

    def _release_frame(self) -> Frame:
        stamps = [stamp for stamp, _ in self._depth_frames]
        index = find_nearest_stamp(stamps, cdr.get_stamp(self._frames[0].header), self._tolerance)
        if index != NOT_FOUND and stamps.count(stamps[index]) > 1:
            self.error, index = RepeatedStampError(stamps[index]), NOT_FOUND
        if index == NOT_FOUND:
            return super()._release_frame()
        for _ in range(index):  # later frames cannot be nearer to these
            self._depth_frames.popleft()
        return replace(self._frames.popleft(), depth=self._depth_frames[0][1])


def pair_frames(
    items: Iterable[StreamItem], sensors: Sensors, options: SourceOptions
) -> Iterator[Frame | PassthroughMessage]:
    """Yield every primary frame of `items` in order, with its partner for `sensors`, and pass messages through.

    Raise InputError at the end if `items` does, if stamps repeat, or if no frame has a partner.
    """
    if sensors == "mono":
        yield from (item if isinstance(item, PassthroughMessage) else item[1] for item in items)
        return
    tolerance = options.stereo_tolerance if sensors == "stereo" else options.depth_tolerance
    pairer = _StereoPairer(tolerance) if sensors == "stereo" else _DepthPairer(tolerance)
    has_pair = False
    for result in _iter_results(items, pairer):
        has_pair |= isinstance(result, Frame) and not result.is_unpaired
        yield result
    if pairer.error:
        raise pairer.error
    if not has_pair:
        raise InputError(
            f"no frame has a {sensors} partner: the stamps differ by over {sensors}_tolerance, {tolerance} s"
        )


def _iter_results(items: Iterable[StreamItem], pairer: _Pairer) -> Iterator[Frame | PassthroughMessage]:
    try:
        for item in items:
            yield from [item] if isinstance(item, PassthroughMessage) else pairer.add(*item)
    except InputError as error:
        pairer.error = error
    yield from pairer.flush()
