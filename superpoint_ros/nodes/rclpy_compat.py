"""Every use of a private rclpy API, and every difference between distributions. Each states when it can be removed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import QoSPolicyKind, QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions, _declare_qos_parameters
from rclpy.subscription import Subscription

try:
    from rclpy.event_handler import SubscriptionEventCallbacks
except ImportError:  # remove with Humble
    from rclpy.qos_event import SubscriptionEventCallbacks

Request = TypeVar("Request")
Response = TypeVar("Response")

_PASSES_MESSAGE_INFO = hasattr(Subscription, "CallbackType")


class Sample(NamedTuple):
    """A serialized message, its publication time in nanoseconds, and its publisher's sequence number.

    Humble and some middlewares give no sequence number.
    """

    data: bytes
    publication_time: int
    sequence_number: int | None


def _make_sample(data: bytes, message_info: dict[str, int]) -> Sample:
    return Sample(data, message_info["source_timestamp"], message_info.get("publication_sequence_number"))


class _HumbleExecutor(SingleThreadedExecutor):  # type: ignore[misc]
    """Passes `(data, message_info)` to raw subscriptions, where Humble discards the info. Remove with Humble."""

    def _take_subscription(self, subscription: Subscription) -> object:
        if not subscription.raw:
            return super()._take_subscription(subscription)
        with subscription.handle:
            return subscription.handle.take_message(subscription.msg_type, True)


def create_executor() -> SingleThreadedExecutor:
    """Return the executor that `create_raw_subscription` requires."""
    return SingleThreadedExecutor() if _PASSES_MESSAGE_INFO else _HumbleExecutor()


def create_raw_subscription(
    node: Node,
    message_class: type,
    topic: str,
    qos: QoSProfile,
    callback: Callable[[Sample], None],
    on_lost: Callable[[int], None] | None,
) -> Subscription:
    """Subscribe to serialized messages. `on_lost` receives the number of messages that the middleware lost."""

    def receive(data: bytes, message_info: dict[str, int]) -> None:
        callback(_make_sample(data, message_info))

    report_loss = None if on_lost is None else lambda event: on_lost(event.total_count_change)
    events = SubscriptionEventCallbacks(message_lost=report_loss)
    adapter = receive if _PASSES_MESSAGE_INFO else lambda taken: receive(*taken)
    return node.create_subscription(message_class, topic, adapter, qos, raw=True, event_callbacks=events)


def take_message(subscription: Subscription) -> Sample | None:
    """Take one message without the executor. Remove when rclpy has `Subscription.take`."""
    with subscription.handle:
        taken = subscription.handle.take_message(subscription.msg_type, True)
    return _make_sample(*taken) if taken else None


def get_parameter_override_names(node: Node) -> list[str]:
    """Return the names on the command line and in parameter files. Remove when rclpy exposes its overrides."""
    return list(node._parameter_overrides)


def apply_qos_overrides(node: Node, entity: type[Publisher | Subscription], topic: str, qos: QoSProfile) -> None:
    """Apply the `qos_overrides` parameters of the resolved name `topic` to `qos`, in place.

    The public `qos_overriding_options` would freeze each policy at its first value, and report an invalid value only
    when a lazy subscription is created. Remove when rclpy can evaluate overrides without creating an entity.
    """
    prefix, names = f"qos_overrides.{topic}.{entity.__name__.lower()}.", get_parameter_override_names(node)
    policies = [kind for kind in QoSPolicyKind if prefix + kind.name.lower() in names]
    _declare_qos_parameters(entity, node, topic, qos, QoSOverridingOptions(policies))


def get_state_label(node: LifecycleNode) -> str:
    """Return the lifecycle state, such as "active". Remove when rclpy has `get_current_state`."""
    return str(node._state_machine.current_state[1])


def guard_services(node: Node, on_error: Callable[[Exception, Request, Response], Response]) -> None:
    """Answer with `on_error(error, request, response)` where one of the node's existing services raises.

    rclpy lets an invalid transition (up to Jazzy) or a malformed parameter value escape from its own services, which
    ends the process. Remove when those services return a failure instead.
    """

    def call_service(
        callback: Callable[[Request, Response], Response], request: Request, response: Response
    ) -> Response:
        try:
            return callback(request, response)
        except Exception as error:
            return on_error(error, request, response)

    for service in node.services:
        service.callback = partial(call_service, service.callback)
