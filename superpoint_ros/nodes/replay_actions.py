"""The launch actions of a bag replay: activate, record, play, drain, and compare the frame counts."""

import time
from collections.abc import Callable
from functools import partial

from diagnostic_msgs.msg import DiagnosticArray
from launch.actions import ExecuteProcess, OpaqueFunction, RegisterEventHandler, TimerAction
from launch_ros.actions import LifecycleNode
from launch_ros.event_handlers import OnStateTransition
from launch_ros.ros_adapters import get_ros_node
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.client import Client

from launch import LaunchContext
from superpoint_ros.nodes.launch_actions import Actions, ProcessGroup, create_nodes, start_rviz
from superpoint_ros.nodes.launch_config import LaunchConfig
from superpoint_ros.nodes.replay_plan import ReplayPlan

POLL_PERIOD_SECONDS = 0.2
RECORDER_START_TIMEOUT_SECONDS = 60.0
RECORDER_STOP_TIMEOUT_SECONDS = 30
RECORDER_DRAIN_SECONDS = 1.0
FINAL_DIAGNOSTICS_TIMEOUT_SECONDS = 4.0
DIAGNOSTICS_DEPTH = 100


def start_replay(config: LaunchConfig, group: ProcessGroup) -> Actions:
    """Return the actions of replay.launch.py."""
    return _Replay(config, group).start_nodes()


class _Replay:
    """Each method returns the actions of one step, which the previous step's event triggers."""

    def __init__(self, config: LaunchConfig, group: ProcessGroup) -> None:
        self._config, self._group, self._plan = config, group, ReplayPlan(config)
        self._nodes = create_nodes(config, group, LifecycleNode)
        self._active_count = 0
        self._is_draining = False
        self._clients: list[Client] = []
        self._diagnostics: dict[str, dict[str, str]] = {}

    def start_nodes(self) -> Actions:
        actions: Actions = [OpaqueFunction(function=self._connect_to_nodes)]
        for index, (description, node) in enumerate(zip(self._config.nodes, self._nodes, strict=True)):
            name = f"node {self._config.resolve_name(description.name)}"
            steps: dict[tuple[str, str], Callable[[], Actions]] = {
                ("configuring", "inactive"): partial(self._request_transition, index, Transition.TRANSITION_ACTIVATE),
                ("configuring", "unconfigured"): partial(self._group.stop, f"{name} failed to configure"),
                ("activating", "active"): self._on_node_active,
                ("activating", "inactive"): partial(self._group.stop, f"{name} failed to activate"),
                ("deactivating", "inactive"): partial(self._drain_node, index + 1),
            }
            for (start_state, goal_state), step in steps.items():
                handler = OnStateTransition(
                    target_lifecycle_node=node,
                    start_state=start_state,
                    goal_state=goal_state,
                    entities=[self._make_action(step)],
                )
                actions.append(RegisterEventHandler(handler))
            actions += self._group.start_process(node, partial(self._on_unexpected_exit, name))
            actions.append(self._make_action(partial(self._request_transition, index, Transition.TRANSITION_CONFIGURE)))
        return actions + start_rviz(self._config, self._group)

    def _connect_to_nodes(self, context: LaunchContext) -> None:
        def store_values(report: DiagnosticArray) -> None:
            for status in report.status:
                self._diagnostics[status.name] = {pair.key: pair.value for pair in status.values}

        self._ros_node = get_ros_node(context)
        self._ros_node.create_subscription(DiagnosticArray, "/diagnostics", store_values, DIAGNOSTICS_DEPTH)
        for node in self._config.nodes:
            service = f"{self._config.resolve_name(node.name)}/change_state"
            self._clients.append(self._ros_node.create_client(ChangeState, service))

    def _request_transition(self, index: int, transition_id: int) -> Actions:
        """launch_ros's ChangeState event would keep an including launch alive if the node exits without a response."""
        if not self._clients[index].service_is_ready():
            return self._schedule(POLL_PERIOD_SECONDS, partial(self._request_transition, index, transition_id))
        self._clients[index].call_async(ChangeState.Request(transition=Transition(id=transition_id)))
        return []

    def _on_node_active(self) -> Actions:
        self._active_count += 1
        if self._active_count != len(self._nodes):
            return []
        return self._start_recorder() if self._plan.record_directory else self._start_player()

    def _start_recorder(self) -> Actions:
        command = self._plan.make_recorder_command(self._group.temporary_directory)
        recorder = ExecuteProcess(
            cmd=command, name="recorder", output="screen", sigterm_timeout=str(RECORDER_STOP_TIMEOUT_SECONDS)
        )
        actions = self._group.start_process(recorder, partial(self._on_unexpected_exit, "ros2 bag record"))
        return actions + self._wait_for_recorder(time.monotonic() + RECORDER_START_TIMEOUT_SECONDS)

    def _wait_for_recorder(self, deadline: float) -> Actions:
        topic, node_names = self._plan.output_topics[0], [node.name for node in self._config.nodes]
        if any(info.node_name not in node_names for info in self._ros_node.get_subscriptions_info_by_topic(topic)):
            return self._start_player()
        if time.monotonic() > deadline:
            return self._group.stop(f"ros2 bag record did not subscribe to {topic}")
        return self._schedule(POLL_PERIOD_SECONDS, partial(self._wait_for_recorder, deadline))

    def _start_player(self) -> Actions:
        command = self._plan.make_player_command(self._group.temporary_directory)
        player = ExecuteProcess(cmd=command, name="player", output="screen")
        return self._group.start_process(player, self._on_player_exit)

    def _on_player_exit(self, status: int) -> Actions:
        if status:
            return self._on_unexpected_exit("ros2 bag play", status)
        self._is_draining = True
        return self._drain_node(0)

    def _drain_node(self, index: int) -> Actions:
        """Deactivate the nodes from upstream to downstream. Each first processes the frames that it has."""
        if not self._is_draining:
            return []
        if index < len(self._nodes):
            return self._request_transition(index, Transition.TRANSITION_DEACTIVATE)
        finish = partial(self._finish, time.monotonic() + FINAL_DIAGNOSTICS_TIMEOUT_SECONDS)
        return self._schedule(RECORDER_DRAIN_SECONDS, finish)

    def _finish(self, deadline: float) -> Actions:
        losses = self._plan.describe_losses(self._diagnostics)
        if losses and time.monotonic() < deadline:  # the final counters may still be in transit
            return self._schedule(POLL_PERIOD_SECONDS, partial(self._finish, deadline))
        return self._group.stop(f"the replay is incomplete: {losses}" if losses else "")

    def _on_unexpected_exit(self, name: str, status: int) -> Actions:
        return self._group.stop(f"{name} exited with status {status} before the end of the bag")

    def _schedule(self, delay_seconds: float, step: Callable[[], Actions]) -> Actions:
        return [TimerAction(period=delay_seconds, actions=[self._make_action(step)])]

    def _make_action(self, step: Callable[[], Actions]) -> OpaqueFunction:
        return OpaqueFunction(function=lambda context: [] if context.is_shutdown or self._group.is_stopping else step())
