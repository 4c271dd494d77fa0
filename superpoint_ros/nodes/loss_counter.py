"""Counting of the messages that the middleware loses before a subscription receives them."""

from collections.abc import Callable


class LossCounter:
    """Combines two incomplete sources of one subscription's losses, and passes each increase to `on_lost`.

    Fast DDS's message-lost event omits messages that the publisher discards while their retransmission is pending.
    Sequence numbers show every gap, but rclpy does not say which publisher a message came from, so a gap counts only
    while `list_publisher_ids` shows no other publisher than that of the previous message.
    """

    def __init__(self, on_lost: Callable[[int], None], list_publisher_ids: Callable[[], list[bytes]]) -> None:
        self._on_lost, self._list_publisher_ids = on_lost, list_publisher_ids
        self._event_total = self._gap_total = self._reported_total = 0
        self._sequence_number: int | None = None
        self._publisher_ids: list[bytes] = []

    def record_event(self, lost_count: int) -> None:
        """Record a message-lost event."""
        self._event_total += lost_count
        self._report_increase()

    def record_sequence_number(self, sequence_number: int | None) -> None:
        """Record a received message."""
        previous, self._sequence_number = self._sequence_number, sequence_number
        if sequence_number is None or (previous == sequence_number - 1 and self._publisher_ids):
            return
        previous_ids, self._publisher_ids = self._publisher_ids, self._list_publisher_ids()
        has_same_publisher = len(previous_ids) == 1 and self._publisher_ids in (previous_ids, [])
        if previous is not None and sequence_number > previous and has_same_publisher:
            self._gap_total += sequence_number - previous - 1
            self._report_increase()

    def _report_increase(self) -> None:
        if (total := max(self._event_total, self._gap_total)) > self._reported_total:
            self._on_lost(total - self._reported_total)
            self._reported_total = total
