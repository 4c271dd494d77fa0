"""Publishers and subscriptions that carry serialized messages."""

import importlib
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from rclpy.duration import Duration
from rclpy.exceptions import ParameterException
from rclpy.lifecycle import LifecycleNode
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, HistoryPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

from superpoint_ros.errors import InputError, SettingError
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import COMPRESSED_IMAGE
from superpoint_ros.messages.types import Message
from superpoint_ros.nodes import rclpy_compat
from superpoint_ros.nodes.loss_counter import LossCounter
from superpoint_ros.nodes.received_message import ReceivedMessage
from superpoint_ros.settings.nodes import NodeSettings

if TYPE_CHECKING:  # Rolling has moved it
    from rclpy.topic_endpoint_info import TopicEndpointInfo

DEFAULT_DEPTH = 10
LATCHED_INPUT_DEPTH = 100
NODES_PER_PIPELINE = 3
MAX_SUGGESTED_TOPICS = 8
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def get_history_depth(settings: NodeSettings) -> int:
    """Return how many messages a frame topic buffers."""
    return max(settings.queue_size, DEFAULT_DEPTH) if settings.lossless else DEFAULT_DEPTH


def get_pipeline_depth(settings: NodeSettings) -> int:
    """Return by how many frames a camera's topics can be ahead of the frame that a node is processing."""
    return NODES_PER_PIPELINE * get_history_depth(settings)


def import_interface(type_name: str) -> type:
    """Return the class of a message or service type such as "sensor_msgs/msg/Image"."""
    module_name, class_name = type_name.rsplit("/", 1)
    try:
        return getattr(importlib.import_module(module_name.replace("/", ".")), class_name)
    except ModuleNotFoundError as error:
        package = type_name.split("/")[0]
        raise SettingError(
            f"{type_name} needs the ROS package {package}: install ros-$ROS_DISTRO-{package.replace('_', '-')}"
        ) from error


def resolve_qos(node: Node, entity: type[Publisher | Subscription], topic: str, qos: QoSProfile | int) -> QoSProfile:
    """Return a copy of `qos`, or a profile of that depth, with the node's `qos_overrides` for `topic` applied."""
    if isinstance(qos, int):
        qos = QoSProfile(depth=qos)
    qos = QoSProfile(history=qos.history, depth=qos.depth, reliability=qos.reliability, durability=qos.durability)
    resolved_topic = node.resolve_topic_name(topic)
    try:
        rclpy_compat.apply_qos_overrides(node, entity, resolved_topic, qos)
    except (ParameterException, RuntimeError, ValueError) as error:
        raise SettingError(f"qos_overrides.{resolved_topic}: {error}") from error
    return qos


class SerializedPublisher:
    """A lifecycle publisher of messages from `cdr.make_message`."""

    def __init__(self, node: LifecycleNode, topic: str, type_name: str, qos: QoSProfile | int) -> None:
        self._node = node
        qos = resolve_qos(node, Publisher, topic, qos)
        self._publisher = node.create_lifecycle_publisher(import_interface(type_name), topic, qos)

    @property
    def has_subscribers(self) -> bool:
        """Whether any subscription is matched."""
        return bool(self._publisher.get_subscription_count())

    def publish(self, message: Message) -> None:
        """Serialize and publish `message`."""
        self._publisher.publish(cdr.serialize(message))

    def wait_for_acknowledgment(self, timeout_seconds: float) -> bool:
        """Return whether every reliable subscriber has acknowledged every message within the timeout."""
        return bool(self._publisher.wait_for_all_acked(Duration(nanoseconds=round(timeout_seconds * 1e9))))

    def close(self) -> None:
        """Destroy the publisher."""
        self._node.destroy_lifecycle_publisher(self._publisher)


class _SubscriptionConfig(NamedTuple):
    type_name: str
    is_reliable: bool
    is_latched: bool


class AdaptiveSubscription:
    """A subscription that adopts its publishers' type, reliability and durability. It starts unsubscribed.

    Args:
        type_names: The accepted message types.
        callback: Receives each message on the executor thread.
        on_error: Receives the InputError of a message that cannot be deserialized, or that `callback` rejects.
        on_lost: Receives the number of messages that the middleware lost.
        reliability: "auto", "reliable" or "best_effort".
        keep_all: Never overwrite an unread message. The middleware does not report overwritten ones as lost.
        latched: Whether to request transient-local durability until a publisher is known.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        type_names: tuple[str, ...],
        callback: Callable[[ReceivedMessage], None],
        on_error: Callable[[InputError], None],
        on_lost: Callable[[int], None] | None = None,
        reliability: str = "auto",
        keep_all: bool = False,
        latched: bool = False,
    ) -> None:
        self._node, self._topic, self._type_names = node, topic, type_names
        self._callback, self._on_error, self._on_lost = callback, on_error, on_lost
        self._reliability, self._keep_all = reliability, keep_all
        self._depth = LATCHED_INPUT_DEPTH if latched else DEFAULT_DEPTH
        self._subscription: Subscription | None = None
        self._loss_counter: LossCounter | None = None
        self._first_message_event = threading.Event()
        self.name: str = node.resolve_topic_name(topic)
        is_compressed = COMPRESSED_IMAGE in type_names and self.name.endswith(("/compressed", "/compressedDepth"))
        # Reliable until a publisher appears, so that the first frames of a bag are not lost.
        type_name = COMPRESSED_IMAGE if is_compressed else type_names[0]
        self._config = _SubscriptionConfig(type_name, reliability != "best_effort", latched)
        self._qos = self._resolve_qos()  # rejects invalid overrides now, and not when a subscriber appears

    @property
    def is_subscribed(self) -> bool:
        """Whether the rclpy subscription exists."""
        return self._subscription is not None

    @property
    def has_publishers(self) -> bool:
        """Whether the ROS graph has a publisher of this topic."""
        return bool(self._node.count_publishers(self.name))

    def match_publisher_qos(self) -> None:
        """Subscribe, or subscribe again if the publishers changed. Call it periodically."""
        config = self._select_config()
        if self.is_subscribed:
            if config == self._config:
                return
            reliability = "reliable" if config.is_reliable else "best-effort"
            self._node.get_logger().info(f"following the publisher of {self.name}: {config.type_name}, {reliability}")
            self.take_pending_messages()
            self.close()
        self._config = config
        self._first_message_event.clear()
        self._qos = self._resolve_qos()
        self._loss_counter = LossCounter(self._on_lost, self._list_publisher_ids) if self._on_lost else None
        on_lost = self._loss_counter.record_event if self._loss_counter else None
        self._subscription = rclpy_compat.create_raw_subscription(
            self._node, import_interface(config.type_name), self._topic, self._qos, self._receive, on_lost
        )

    def take_message(self) -> bool:
        """Deliver one message that the middleware holds, and return whether there was one. Executor thread only."""
        if self._subscription is None or not (sample := rclpy_compat.take_message(self._subscription)):
            return False
        self._receive(sample)
        return True

    def take_pending_messages(self) -> None:
        """Deliver all messages that the middleware holds. Executor thread only."""
        while self.take_message():
            pass

    def wait_for_first_message(self, timeout_seconds: float) -> None:
        """If a publisher exists, block until the first message since subscribing. At most one call times out."""
        if not self._first_message_event.is_set() and self.has_publishers:
            self._first_message_event.wait(timeout_seconds)
            self._first_message_event.set()

    def diagnose_timeout(self) -> str:
        """Return the most probable reason why no message arrives."""
        publishers = self._get_publishers()
        if not publishers:
            candidates = [
                name
                for name, type_names in self._node.get_topic_names_and_types()
                if set(type_names) & set(self._type_names) and self._node.count_publishers(name)
            ]
            hint = f"; topics of the right type: {', '.join(candidates[:MAX_SUGGESTED_TOPICS])}" if candidates else ""
            return f"nothing publishes it: check the remapping, the driver and ROS_DOMAIN_ID{hint}"
        if all(publisher.topic_type not in self._type_names for publisher in publishers):
            return f"it carries {publishers[0].topic_type}, not {' or '.join(self._type_names)}"
        if all(publisher.qos_profile.reliability != ReliabilityPolicy.RELIABLE for publisher in publishers):
            if self._qos.reliability == ReliabilityPolicy.RELIABLE:
                return "its publisher is best-effort, which reliability: reliable cannot receive"
            return "its publisher is idle, or large best-effort messages are lost: give it fastdds_large_images.xml"
        return "its publisher is idle or paused"

    def close(self) -> None:
        """Unsubscribe. `match_publisher_qos` subscribes again."""
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def _get_publishers(self) -> list["TopicEndpointInfo"]:
        return list(self._node.get_publishers_info_by_topic(self.name, no_mangle=False))

    def _list_publisher_ids(self) -> list[bytes]:
        return [bytes(publisher.endpoint_gid) for publisher in self._get_publishers()]

    def _select_config(self) -> _SubscriptionConfig:
        publishers = [publisher for publisher in self._get_publishers() if publisher.topic_type in self._type_names]
        if not publishers:
            return self._config
        type_names = [publisher.topic_type for publisher in publishers]
        profiles = [publisher.qos_profile for publisher in publishers]
        all_reliable = all(profile.reliability == ReliabilityPolicy.RELIABLE for profile in profiles)
        return _SubscriptionConfig(
            self._config.type_name if self._config.type_name in type_names else type_names[0],
            all_reliable if self._reliability == "auto" else self._config.is_reliable,
            all(profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for profile in profiles),
        )

    def _resolve_qos(self) -> QoSProfile:
        qos = QoSProfile(
            history=HistoryPolicy.KEEP_ALL if self._keep_all else HistoryPolicy.KEEP_LAST,
            depth=self._depth,
            reliability=ReliabilityPolicy.RELIABLE if self._config.is_reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if self._config.is_latched else DurabilityPolicy.VOLATILE,
        )
        return resolve_qos(self._node, Subscription, self._topic, qos)

    def _receive(self, sample: rclpy_compat.Sample) -> None:
        if self._loss_counter:
            self._loss_counter.record_sequence_number(sample.sequence_number)
        try:
            message = cdr.deserialize(sample.data, self._config.type_name)
            self._callback(ReceivedMessage(message, sample.data, sample.publication_time))
        except InputError as error:
            self._on_error(error)
        self._first_message_event.set()
