"""The launch description that every launch file builds from its LaunchSpec."""

import inspect
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from launch.actions import (
    DeclareLaunchArgument,
    EmitEvent,
    ExecuteProcess,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.event_handlers import OnProcessExit
from launch.events import matches_action
from launch.events.process import ProcessExited, ShutdownProcess
from launch.logging import get_logger
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.actions import Node

from launch import LaunchContext, LaunchDescription, LaunchDescriptionEntity
from superpoint_ros.errors import SuperPointError
from superpoint_ros.nodes.launch_config import ODOMETRY, PACKAGE, LaunchConfig, LaunchSpec, get_config_path

Actions = list[LaunchDescriptionEntity]


class ProcessGroup:
    """The processes of one of our launch files.

    `is_standalone` says whether that file is the whole launch. Only then may a failure shut the launch down.
    `temporary_directory` lasts as long as the launch.
    """

    def __init__(self, is_standalone: bool) -> None:
        self.is_standalone = is_standalone
        self.is_stopping = False
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="superpoint_launch_")
        self.temporary_directory = Path(self._temporary_directory.name)
        self._processes: list[ExecuteProcess] = []
        self._running: set[ExecuteProcess] = set()

    def start_process(self, process: ExecuteProcess, on_exit: Callable[[int], Actions] | None = None) -> Actions:
        """Return the actions that start `process`. `on_exit` receives its exit status, unless it was asked to stop."""

        def handle_exit(event: ProcessExited, context: LaunchContext) -> Actions:
            was_running = process in self._running
            self._running.discard(process)
            return on_exit(event.returncode) if on_exit and was_running and not context.is_shutdown else []

        self._processes.append(process)
        self._running.add(process)
        return [RegisterEventHandler(OnProcessExit(target_action=process, on_exit=handle_exit)), process]

    def stop(self, error: str = "", first_process: ExecuteProcess | None = None) -> Actions:
        """Return the actions that end the launch if standalone, with exit status 1 if there is an `error`.

        In an including launch, they stop only our processes, from `first_process` onward in order of starting.
        """
        self.is_stopping = True
        if self.is_standalone:
            if error:
                raise RuntimeError(error)  # the only way to a non-zero exit status of ros2 launch
            return [Shutdown()]
        if error:
            get_logger(PACKAGE).error(error)
        start_index = self._processes.index(first_process) if first_process else 0
        processes = [process for process in self._processes[start_index:] if process in self._running]
        self._running.difference_update(processes)
        return [EmitEvent(event=ShutdownProcess(process_matcher=matches_action(process))) for process in processes]


def create_nodes(config: LaunchConfig, group: ProcessGroup, node_class: type[Node] = Node) -> list[Node]:
    """Return an action for each of `config.nodes`."""
    return [
        node_class(
            package=PACKAGE,
            executable=node.executable,
            name=node.name,
            namespace=config.namespace,
            parameters=[str(config.params_file), config.write_overrides(node, group.temporary_directory)],
            remappings=list(config.remappings.items()),
            output="screen",
        )
        for node in config.nodes
    ]


def start_rviz(config: LaunchConfig, group: ProcessGroup) -> Actions:
    """Return the actions that start RViz, if `rviz` is true."""
    if not config.get_flag("rviz"):
        return []
    fixed_frame = ["-f", str(config.settings.get("odom_frame", "odom"))] if ODOMETRY in config.nodes else []
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        namespace=config.namespace,
        arguments=["-d", get_config_path("superpoint.rviz"), *fixed_frame],
        parameters=[{"use_sim_time": config.get_flag("use_sim_time")}],
        output="screen",
    )
    return group.start_process(rviz)


def start_nodes(config: LaunchConfig, group: ProcessGroup) -> Actions:
    """Return the actions that start the nodes and RViz. A node that exits stops those downstream of it."""

    def start_node(name: str, node: Node) -> Actions:
        def on_exit(status: int) -> Actions:
            return group.stop(f"node {name} exited with status {status}" if status else "", first_process=node)

        return group.start_process(node, on_exit)

    actions = []
    for description, node in zip(config.nodes, create_nodes(config, group), strict=True):
        actions += start_node(config.resolve_name(description.name), node)
    return actions + start_rviz(config, group)


def create_launch_description(
    spec: LaunchSpec, create_actions: Callable[[LaunchConfig, ProcessGroup], Actions] = start_nodes
) -> LaunchDescription:
    """Declare the arguments of `spec`, and run `create_actions` with their values. It may raise SuperPointError."""

    def start(context: LaunchContext) -> Actions:
        passed, is_standalone = _inspect_include(context)
        group = ProcessGroup(is_standalone)
        for warning in spec.describe_unknown_arguments(passed):
            get_logger(PACKAGE).warning(warning)
        try:
            return create_actions(spec.resolve_config(passed, context.launch_configurations), group)
        except SuperPointError as error:
            return group.stop(str(error))

    declarations = [
        DeclareLaunchArgument(argument.name, default_value=argument.default, description=argument.description)
        for argument in spec.list_arguments()
    ]
    # The group's scope keeps our defaults from becoming the values of an including file's arguments.
    return LaunchDescription([GroupAction([*declarations, OpaqueFunction(function=start)])])


def _inspect_include(context: LaunchContext) -> tuple[dict[str, str], bool]:
    """Return the arguments that were passed to this launch file, and whether it is the whole launch.

    All files share one set of launch configurations, and launch has no API for the include being executed. It visits
    entities recursively, so they are on the call stack, from Humble to Rolling. Remove this when the API exists.
    """
    ancestors: Sequence[object] = [
        frame.frame.f_locals["entity"]
        for frame in inspect.stack(context=0)
        if frame.function == "visit_all_entities_and_collect_futures"
    ]
    configurations = context.launch_configurations
    for index, entity in enumerate(ancestors):
        if isinstance(entity, IncludeLaunchDescription):
            names = [
                perform_substitutions(context, normalize_to_list_of_substitutions(name))
                for name, _ in entity.launch_arguments
            ]
            # ros2 launch wraps the file that it runs in a description that holds only this include.
            parents = ancestors[index + 1 :]
            is_standalone = [item.entities for item in parents if isinstance(item, LaunchDescription)] == [[entity]]
            return {name: configurations[name] for name in names}, is_standalone
    return {}, False
