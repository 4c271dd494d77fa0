import pytest

from superpoint_ros.nodes.loss_counter import LossCounter


@pytest.mark.parametrize(
    ("messages", "event_count", "expected"),
    [
        ([("a", 7), ("a", 8), ("a", 12)], 0, 3),
        ([("a", 7), ("a", 8), ("a", 12)], 2, 3),
        ([("a", 7), ("a", 12)], 5, 5),
        ([("a", None), ("a", None)], 2, 2),
        ([("a", 7), ("ab", 900), ("ab", 8), ("ab", 901)], 0, 0),
        ([("a", 7), ("b", 900), ("b", 902)], 0, 1),
        ([("a", 7), ("", 9)], 0, 1),
    ],
    ids=["gap", "partial_event", "trailing_loss", "no_numbers", "two_publishers", "replaced", "publisher_exited"],
)
def test_each_loss_is_counted_once(messages, event_count, expected):
    losses, publisher_ids = [], []
    counter = LossCounter(losses.append, publisher_ids.copy)
    for publishers, sequence_number in messages:
        publisher_ids[:] = publishers
        counter.record_sequence_number(sequence_number)
    counter.record_event(event_count)
    assert sum(losses) == expected
