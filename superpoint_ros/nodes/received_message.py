"""A message as a subscription delivers it."""

from dataclasses import dataclass

from superpoint_ros.messages import cdr
from superpoint_ros.messages.types import Message


@dataclass(frozen=True, eq=False)
class ReceivedMessage:
    """`message` views `data`. `publication_time` is the publisher's system clock in nanoseconds."""

    message: Message
    data: bytes
    publication_time: int

    @property
    def stamp(self) -> int:
        """The header's stamp in nanoseconds."""
        return cdr.get_stamp(self.message.header)


Frame = tuple[ReceivedMessage, ...]  # one message from each frame topic
