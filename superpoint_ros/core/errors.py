"""The core's one error type."""

from enum import Enum
from numbers import Integral

from superpoint_ros.errors import SuperPointError


class ErrorCode(Enum):
    """The category of a CoreError."""

    INVALID_PARAMETER = "invalid parameter"
    INVALID_TENSOR = "invalid tensor"
    INVALID_BUFFER = "invalid buffer"
    INVALID_CONTEXT = "invalid context"
    INVALID_CONTENT = "invalid content"
    UNSUPPORTED_TARGET = "unsupported target"
    UNSUPPORTED_ENVIRONMENT = "unsupported environment"


class CoreError(SuperPointError):
    """`port` names the tensor, parameter or argument at fault."""

    def __init__(self, code: ErrorCode, port: str, reason: str) -> None:
        super().__init__(code, port, reason)
        self.code, self.port, self.reason = code, port, reason

    def __str__(self) -> str:
        return f"{self.port}: {self.reason}"


def validate_integer(value: object, low: int, high: int, code: ErrorCode, port: str, subject: str = "the value") -> int:
    """Return `value` as an int, or raise CoreError unless it is an integer from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise CoreError(code, port, f"{subject} must be an integer from {low} to {high}, not {value!r}")
    return int(value)
