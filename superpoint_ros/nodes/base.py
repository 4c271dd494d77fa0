"""The base class of all nodes: lifecycle, parameters, subscriptions and diagnostics."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import ClassVar, TypeVar

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import SetParametersResult
from rcl_interfaces.srv import SetParameters, SetParametersAtomically
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile

from superpoint_ros.errors import InputError, SettingError, SuperPointError
from superpoint_ros.nodes import parameters, rclpy_compat
from superpoint_ros.nodes.diagnostics import FrameStatistics, Level, describe_error
from superpoint_ros.nodes.endpoints import (
    DEFAULT_DEPTH,
    AdaptiveSubscription,
    SerializedPublisher,
    get_history_depth,
    resolve_qos,
)
from superpoint_ros.nodes.received_message import Frame, ReceivedMessage
from superpoint_ros.nodes.stream import FrameStream, FrameTopic
from superpoint_ros.settings.base import Settings
from superpoint_ros.settings.nodes import NodeSettings

POLL_PERIOD_SECONDS = 0.1
DIAGNOSTICS_PERIOD_SECONDS = 1.0
TIMEOUT_LOG_PERIOD_SECONDS = 30.0
ACKNOWLEDGMENT_TIMEOUT_SECONDS = 10.0

SettingsGroup = TypeVar("SettingsGroup", bound=Settings)


class FrameNode(LifecycleNode, ABC):  # type: ignore[misc]
    """A lifecycle node that processes synchronized frames on a worker thread.

    Configuring calls `configure_processing`. Activating calls `start_processing`, and subscribes to `get_frame_topics`.
    Deactivating in lossless mode first processes every frame that has arrived. `options` go to rclpy's Node.

    Attributes:
        settings_groups: The settings that the node declares as parameters, NodeSettings included.
        lazy: Whether to unsubscribe while no output has a subscriber, so that upstream nodes are idle too. It has no
            effect in lossless mode, where the frames before a new subscription would be lost uncounted.
        configured_resources: Closed on cleanup.
        active_resources: Closed on deactivation.
        stop_requested: Set it from any thread to interrupt a lossless deactivation.
    """

    settings_groups: ClassVar[tuple[type[Settings], ...]]
    lazy: ClassVar[bool] = False

    def __init__(self, name: str, **options: object) -> None:
        super().__init__(name, **options)
        self._declared_settings = {
            setting.name: setting for group in self.settings_groups for setting in group.get_declarations()
        }
        parameters.declare_settings(self, self._declared_settings.values())
        self.node_settings = self.get_settings(NodeSettings)
        self.configured_resources, self.active_resources = ExitStack(), ExitStack()
        self.stop_requested = threading.Event()
        self._is_configured = False
        self._needs_reset = True
        self._statistics = FrameStatistics()
        self._stream: FrameStream | None = None
        self._outputs: list[SerializedPublisher] = []
        self._inputs: dict[AdaptiveSubscription, Callable[[], bool]] = {}
        qos = resolve_qos(self, Publisher, "/diagnostics", DEFAULT_DEPTH)
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", qos)
        self.add_on_set_parameters_callback(self._on_set_parameters)
        rclpy_compat.guard_services(self, self._reject_request)

    # The interface that subclasses implement

    @abstractmethod
    def configure_processing(self) -> None:
        """Build the processing objects, and call `create_output` for each output."""

    @abstractmethod
    def get_frame_topics(self) -> list[FrameTopic]:
        """Return the topics whose messages are joined by stamp into one frame."""

    @abstractmethod
    def process_frame(self, frame: Frame) -> dict[str, float]:
        """Process `frame` on the worker thread, and return measurements for the diagnostics to average.

        A SuperPointError counts as a bad frame, and any other exception as an internal error.
        """

    def start_processing(self) -> None:
        """Call `create_input` for each topic that is not a frame topic. Runs on activation."""

    def reset_processing(self) -> None:
        """Forget earlier frames. Runs on the worker thread, before the first frame after activation or idling."""

    def apply_parameters(self, changes: dict[str, object]) -> None:
        """Apply all validated `changes` of live settings, or raise SuperPointError and apply none."""

    def get_stamp_tolerance(self) -> float:
        """Return the seconds by which the stamps within a frame may differ."""
        return self.node_settings.stereo_tolerance

    def get_diagnostic_values(self) -> dict[str, str]:
        """Return the node's own diagnostics keys and values."""
        return {}

    def has_subscribers(self) -> bool:
        """Return whether any output is in use. Frames are skipped otherwise."""
        return any(output.has_subscribers for output in self._outputs)

    # The interface that subclasses call

    @property
    def camera_prefixes(self) -> list[str]:
        """The topic prefix of each camera."""
        return ["left/", "right/"] if self.node_settings.stereo else [""]

    def get_parameter_values(self) -> dict[str, object]:
        """Return the current value of every setting."""
        return {name: self.get_parameter(name).value for name in self._declared_settings}

    def get_settings(self, group: type[SettingsGroup]) -> SettingsGroup:
        """Return the current values of one of `settings_groups`."""
        return group.from_mapping(self.get_parameter_values())

    def needs_frames(self) -> bool:
        """Return whether the node is to be subscribed to its frame topics."""
        return not self.lazy or self.node_settings.lossless or self.has_subscribers()

    def create_output(self, topic: str, type_name: str, qos: QoSProfile | int | None = None) -> SerializedPublisher:
        """Create a publisher that lasts until cleanup. By default it is reliable."""
        output = SerializedPublisher(self, topic, type_name, qos or get_history_depth(self.node_settings))
        self._outputs.append(self.configured_resources.enter_context(closing(output)))
        self.configured_resources.callback(self._outputs.remove, output)
        return output

    def create_input(
        self,
        topic: str,
        type_names: tuple[str, ...],
        callback: Callable[[ReceivedMessage], None],
        latched: bool = False,
        is_needed: Callable[[], bool] = lambda: True,
    ) -> AdaptiveSubscription:
        """Subscribe until deactivation, whenever `is_needed()`. `callback` runs on the executor thread.

        A message that cannot be deserialized, or for which `callback` raises InputError, is an error in the diagnostics
        until the next valid one.
        """

        def receive(received: ReceivedMessage) -> None:
            callback(received)
            self.clear_condition(subscription.name)

        def report_error(error: InputError) -> None:
            self.set_condition(subscription.name, Level.ERROR, f"{subscription.name}: {error}")

        subscription = AdaptiveSubscription(
            self, topic, type_names, receive, report_error, keep_all=self.node_settings.lossless, latched=latched
        )
        self._inputs[self.active_resources.enter_context(closing(subscription))] = is_needed
        self.active_resources.callback(self._inputs.pop, subscription)
        return subscription

    def _take_pending_inputs(self) -> None:
        """The executor visits topics in a fixed order, so a frame could overtake the metadata that preceded it."""
        for subscription in self._inputs:
            subscription.take_pending_messages()

    def start_timer(self, period_seconds: float, callback: Callable[[], None]) -> None:
        """Call `callback` until deactivation, on a steady clock, because simulated time stops when the input does."""
        timer = self.create_timer(period_seconds, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self.active_resources.callback(self.destroy_timer, timer)

    def set_condition(self, key: str, level: Level, message: str) -> None:
        """Hold the diagnostics at `level` with `message` until `clear_condition(key)`. A new condition is logged."""
        if self._statistics.set_condition(key, level, message):
            if level == Level.ERROR:  # rclpy allows one severity for each call site
                self.get_logger().error(message)
            else:
                self.get_logger().warning(message)

    def clear_condition(self, key: str) -> None:
        """Remove the condition `key`, if it is set."""
        self._statistics.clear_condition(key)

    # Lifecycle callbacks

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.node_settings = self.get_settings(NodeSettings)
        self._is_configured = self._run_transition("configure", self.configure_processing, self.configured_resources)
        return TransitionCallbackReturn.SUCCESS if self._is_configured else TransitionCallbackReturn.FAILURE

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        is_started = self._run_transition("activate", self._start_stream, self.active_resources)
        return super().on_activate(state) if is_started else TransitionCallbackReturn.FAILURE

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        if self.node_settings.lossless:
            self._drain_stream()
        self.active_resources.close()
        return super().on_deactivate(state)

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self.active_resources.close()
        self.configured_resources.close()
        self._is_configured = False
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _run_transition(self, transition: str, acquire_resources: Callable[[], None], resources: ExitStack) -> bool:
        try:
            acquire_resources()
        except Exception as error:  # rclpy would discard it without a log line
            self.get_logger().error(f"cannot {transition}: {describe_error(error)}")
            resources.close()
            return False
        return True

    def _start_stream(self) -> None:
        self._statistics, self._needs_reset = FrameStatistics(), True
        self.start_processing()
        topics, tolerance = self.get_frame_topics(), self.get_stamp_tolerance()
        self._stream = stream = FrameStream(
            self,
            topics,
            tolerance,
            self.node_settings,
            self._statistics,
            self._process_if_subscribed,
            self._take_pending_inputs,
        )
        self.active_resources.callback(self._publish_diagnostics, stream)  # the final counters
        self.active_resources.callback(stream.close)
        self._update_subscriptions(stream)
        self.start_timer(POLL_PERIOD_SECONDS, lambda: self._update_subscriptions(stream))
        self.start_timer(DIAGNOSTICS_PERIOD_SECONDS, lambda: self._report_status(stream))
        parameters.warn_of_unused_qos_overrides(self)
        self.get_logger().info(f"active, reading {' and '.join(item.name for item in stream.subscriptions)}")

    def _drain_stream(self) -> None:
        def receive_inputs() -> bool:
            for subscription in self._inputs:
                subscription.take_pending_messages()
            return not self.stop_requested.is_set()

        assert self._stream is not None
        receive_inputs()
        self._stream.drain(receive_inputs)
        deadline = time.monotonic() + ACKNOWLEDGMENT_TIMEOUT_SECONDS
        while not all(output.wait_for_acknowledgment(POLL_PERIOD_SECONDS) for output in self._outputs):
            if self.stop_requested.is_set() or time.monotonic() > deadline:
                self.get_logger().warning("deactivating before every subscriber has acknowledged the last frames")
                return

    def _update_subscriptions(self, stream: FrameStream) -> None:
        for subscription, is_needed in self._inputs.items():
            if is_needed():
                subscription.match_publisher_qos()
            else:
                subscription.close()
        if self.needs_frames():
            stream.subscribe()
        else:
            stream.unsubscribe()
            self._needs_reset = True

    def _process_if_subscribed(self, frame: Frame) -> dict[str, float] | None:
        if not self.has_subscribers():
            self._needs_reset = True
            return None
        if self._needs_reset:
            self._needs_reset = False
            self.reset_processing()
        return self.process_frame(frame)

    def _report_status(self, stream: FrameStream) -> None:
        if reason := stream.get_timeout_reason(self.get_settings(NodeSettings).silence_timeout):
            self.set_condition("timeout", Level.WARN, reason)
            self.get_logger().warning(reason, throttle_duration_sec=TIMEOUT_LOG_PERIOD_SECONDS, skip_first=True)
        else:
            self.clear_condition("timeout")
        self._publish_diagnostics(stream)

    def _publish_diagnostics(self, stream: FrameStream) -> None:
        status = self._statistics.build_status(self.get_diagnostic_values())
        status.name, status.hardware_id = self.get_fully_qualified_name(), stream.subscriptions[0].name
        report = DiagnosticArray(status=[status])
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics_publisher.publish(report)

    def _on_set_parameters(self, requested: list[Parameter]) -> SetParametersResult:
        values = self.get_parameter_values()
        # repr distinguishes True from 1, which compare equal.
        changes = {
            name: value
            for name, value in {parameter.name: parameter.value for parameter in requested}.items()
            if name in values and repr(value) != repr(values[name])
        }
        try:
            for parameter in requested:
                if parameter.type_ == Parameter.Type.NOT_SET:
                    raise SettingError(f"{parameter.name} cannot be deleted")
            self._validate_changes(values, changes)
            changes = {name: value for name, value in changes.items() if name not in NodeSettings.get_names()}
            if self._is_configured and changes:
                self.apply_parameters(changes)
        except SuperPointError as error:
            return SetParametersResult(successful=False, reason=str(error))
        except Exception as error:
            self.get_logger().error(f"cannot set {', '.join(changes)}: {describe_error(error)}")
            return SetParametersResult(successful=False, reason=f"internal error: {error!r}")
        return SetParametersResult(successful=True)

    def _validate_changes(self, values: dict[str, object], changes: dict[str, object]) -> None:
        for name in changes:
            if self._is_configured and not self._declared_settings[name].live:
                raise SettingError(f"{name} changes only while unconfigured: deactivate and clean up first")
        for group in self.settings_groups:
            group.from_mapping(values | changes)

    def _reject_request(self, error: Exception, request: object, response: object) -> object:
        self.get_logger().warning(f"{type(request).__name__.removesuffix('_Request')} request rejected: {error}")
        failure = SetParametersResult(successful=False, reason=str(error))
        if isinstance(response, ChangeState.Response):
            response.success = False
        elif isinstance(response, SetParametersAtomically.Response):
            response.result = failure
        elif isinstance(request, SetParameters.Request) and isinstance(response, SetParameters.Response):
            response.results += [failure] * (len(request.parameters) - len(response.results))
        return response
