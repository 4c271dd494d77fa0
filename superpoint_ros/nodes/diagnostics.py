"""A node's frame counters and conditions, and their /diagnostics status."""

import threading
import time
import traceback
from collections import Counter, deque
from enum import IntEnum

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

from superpoint_ros.errors import SuperPointError

COUNTERS = ("received", "processed", "skipped", "dropped", "bad", "internal_errors")
RATE_WINDOW_FRAMES = 50
PLAYBACK_RATE_MARGIN = 0.8


class Level(IntEnum):
    """The levels of diagnostic_msgs/DiagnosticStatus."""

    OK = 0
    WARN = 1
    ERROR = 2


class FrameStatistics:
    """Thread-safe counters since activation, and means since the previous status."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: Counter[str] = Counter()
        self._reported_totals: Counter[str] = Counter()
        self._measurements: dict[str, list[float]] = {}
        self._period_start = time.monotonic()
        self._stamps: deque[int] = deque(maxlen=RATE_WINDOW_FRAMES)
        self._durations: deque[float] = deque(maxlen=RATE_WINDOW_FRAMES)
        self._conditions: dict[str, tuple[Level, str]] = {}
        self._error_message = ""
        self._is_failing = False  # the latest frame failed

    def record_received(self, stamp: int) -> None:
        """Count a complete frame, whose `stamp` is in nanoseconds."""
        with self._lock:
            self._totals["received"] += 1
            self._stamps.append(stamp)

    def record_skipped(self) -> None:
        """Count a frame that was not processed because no output had a subscriber."""
        with self._lock:
            self._totals["skipped"] += 1
            self._is_failing = False

    def record_dropped(self, count: int) -> int:
        """Count lost frames, and return their total."""
        with self._lock:
            self._totals["dropped"] += count
            return self._totals["dropped"]

    def record_failure(self, counter: str, message: str) -> int:
        """Increment `counter`, which is "bad" or "internal_errors", and return its total."""
        with self._lock:
            self._totals[counter] += 1
            self._error_message, self._is_failing = message, True
            return self._totals[counter]

    def record_processed(self, seconds: float, measurements: dict[str, float]) -> None:
        """Count a frame that took `seconds`. The status has the mean of each of `measurements`."""
        with self._lock:
            self._totals["processed"] += 1
            self._is_failing = False
            self._durations.append(seconds)
            for name, value in {**measurements, "total_ms": 1000 * seconds}.items():
                self._measurements.setdefault(name, []).append(value)

    def set_condition(self, key: str, level: Level, message: str) -> bool:
        """Hold the status at `level` or above until `clear_condition(key)`. Return whether the condition is new."""
        with self._lock:
            is_new = key not in self._conditions
            self._conditions[key] = level, message
        return is_new

    def clear_condition(self, key: str) -> None:
        """Remove the condition `key`, if it is set."""
        with self._lock:
            self._conditions.pop(key, None)

    def estimate_playback_rate(self) -> float | None:
        """Return the `ros2 bag play --rate` that leaves time for every frame, or None before it is measurable."""
        with self._lock:
            if not self._durations or len(self._stamps) < 2 or self._stamps[-1] <= self._stamps[0]:
                return None
            interval = (self._stamps[-1] - self._stamps[0]) / 1e9 / (len(self._stamps) - 1)
            return PLAYBACK_RATE_MARGIN * interval * len(self._durations) / sum(self._durations)

    def build_status(self, node_values: dict[str, str]) -> DiagnosticStatus:
        """Return the status, with `node_values` after the counters and means, and start a new period."""
        with self._lock:
            now, increments = time.monotonic(), self._totals - self._reported_totals
            values = {
                "rate_hz": f"{increments['processed'] / (now - self._period_start):.1f}",
                **{name: str(self._totals[name]) for name in COUNTERS},
                **{name: f"{sum(samples) / len(samples):.2f}" for name, samples in self._measurements.items()},
                **node_values,
            }
            problems = [*self._get_frame_problems(increments), *self._conditions.values()]
            self._period_start, self._reported_totals, self._measurements = now, self._totals.copy(), {}
        problems.sort(key=lambda problem: -problem[0])
        return DiagnosticStatus(
            level=bytes([problems[0][0] if problems else Level.OK]),
            message="; ".join(message for _, message in problems) or "running",
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )

    def _get_frame_problems(self, increments: Counter[str]) -> list[tuple[Level, str]]:
        problems = []
        if self._is_failing or increments["bad"] or increments["internal_errors"]:
            is_error = increments["internal_errors"] or not increments["processed"]
            problems.append((Level.ERROR if is_error else Level.WARN, self._error_message))
        if increments["dropped"]:
            problems.append((Level.WARN, "dropping frames"))
        return problems


def describe_error(error: Exception) -> str:
    """Return the message of an error in the user's input, or the traceback of any other error."""
    if isinstance(error, SuperPointError):
        return str(error)
    return f"internal error in superpoint_ros; please report it:\n{''.join(traceback.format_exception(error))}"
