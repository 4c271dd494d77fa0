import contextlib

import numpy as np
import pytest

from superpoint_ros.messages.synchronizer import ApproximateTimeSynchronizer, RepeatedStampError


def simulate_arrivals(rng, topic_count, frame_count=100):
    """Return the frames that each topic delivers, and (topic, frame) in order of arrival."""
    delivered = [np.flatnonzero(rng.random(frame_count) > 0.2) for _ in range(topic_count)]
    lags = rng.uniform(0, 5, topic_count)
    arrivals = sorted((frame + lags[topic], topic, frame) for topic in range(topic_count) for frame in delivered[topic])
    return delivered, [(topic, int(frame)) for _, topic, frame in arrivals]


@pytest.mark.parametrize("topic_count", [2, 3])
@pytest.mark.parametrize("seed", range(10))
def test_every_message_is_paired_correctly_or_counted(seed, topic_count):
    delivered, arrivals = simulate_arrivals(np.random.default_rng(seed), topic_count)
    synchronizer = ApproximateTimeSynchronizer(2, 10, topic_count)
    results = [synchronizer.add(topic, 50 * frame + topic, (topic, frame)) for topic, frame in arrivals]
    complete_frames = sorted(set.intersection(*map(set, delivered)))
    assert list(filter(None, results)) == [tuple((t, frame) for t in range(topic_count)) for frame in complete_frames]
    synchronizer.clear()
    assert synchronizer.dropped_count == len(arrivals) - topic_count * len(complete_frames)


@pytest.mark.parametrize("frames_per_stamp", [4, 1000])
@pytest.mark.parametrize("lost_topic", [0, 1])
def test_repeated_stamps_never_pair_different_frames(frames_per_stamp, lost_topic):
    synchronizer, pairs = ApproximateTimeSynchronizer(2, 10), []
    for frame in range(20):
        for topic in (0, 1):
            if (topic, frame) != (lost_topic, 2):
                with contextlib.suppress(RepeatedStampError):
                    pairs.append(synchronizer.add(topic, 50 * (frame // frames_per_stamp), frame, bytes([frame])))
    assert list(filter(None, pairs)) == [(frame, frame) for frame in range(0, 20, frames_per_stamp)]


def test_a_copy_of_a_message_is_not_a_repeated_stamp():
    synchronizer = ApproximateTimeSynchronizer(2, 10)
    assert synchronizer.add(0, 7, "left", b"left") is None
    assert synchronizer.add(0, 7, "left", b"left") is None
    assert synchronizer.add(1, 7, "right", b"right") == ("left", "right")
    with pytest.raises(RepeatedStampError, match=r"header\.stamp"):
        synchronizer.add(1, 7, "other", b"other")


def test_a_tolerance_above_the_frame_interval_does_not_pair_neighbors():
    synchronizer = ApproximateTimeSynchronizer(5, 10)
    arrivals = [(topic, frame) for frame in range(8) for topic in (0, 1) if (topic, frame) != (0, 3)]
    pairs = [pair for topic, frame in arrivals if (pair := synchronizer.add(topic, 4 * frame, frame))]
    assert pairs == [(frame, frame) for frame in range(8) if frame != 3]
