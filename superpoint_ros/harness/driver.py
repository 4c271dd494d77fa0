"""A client that starts nodes in their own processes and drives them over DDS, for the demo, benchmarks and tests."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

import rclpy
from lifecycle_msgs.msg import Transition
from rcl_interfaces.msg import SetParametersResult
from rclpy.client import Client
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile
from rclpy.signals import SignalHandlerOptions
from rclpy.subscription import Subscription

from superpoint_ros.errors import SuperPointError
from superpoint_ros.messages import cdr
from superpoint_ros.messages.types import Message
from superpoint_ros.nodes.endpoints import import_interface

STARTUP_TIMEOUT_SECONDS = 180.0  # the first start on a machine compiles
SHUTDOWN_TIMEOUT_SECONDS = 20.0
SPIN_TIMEOUT_SECONDS = 0.05
HISTORY_DEPTH = 100


def isolate_ros_domain() -> None:
    """Keep this process and its children on localhost, in a domain of their own, so that they reach no robot."""
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        os.environ.pop(name, None)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["ROS_DOMAIN_ID"] = str(50 + os.getpid() % 50)
    os.environ.setdefault("AMENT_PREFIX_PATH", sys.prefix)  # the prefix of the rclpy wheels


class NodeDriver:
    """An rclpy `node` in an isolated domain, and the `processes` that it started. Call `close` to end them all."""

    def __init__(self) -> None:
        isolate_ros_domain()
        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        self.node = rclpy.create_node("driver", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._clients: dict[str, Client] = {}
        self.processes: list[subprocess.Popen[bytes]] = []

    def start_node(
        self, executable: str, *ros_arguments: str, log_file: IO[bytes] | None = None, **parameters: object
    ) -> subprocess.Popen[bytes]:
        """Run `executable`, a function of nodes/main.py, with `parameters` and further `ros_arguments`."""
        command = [sys.executable, "-c", f"from superpoint_ros.nodes.main import {executable} as run; run()"]
        command += ["--ros-args", *(part for name, value in parameters.items() for part in ("-p", f"{name}:={value}"))]
        import_root = Path(__file__).parents[2]  # lets -c import this package, installed or not
        process = subprocess.Popen([*command, *ros_arguments], stdout=log_file, stderr=log_file, cwd=import_root)
        self.processes.append(process)
        return process

    def create_publisher(self, topic: str, type_name: str, qos: QoSProfile | int = HISTORY_DEPTH) -> Publisher:
        """Return an rclpy publisher, which accepts the bytes of `cdr.serialize`."""
        return self.node.create_publisher(import_interface(type_name), topic, qos)

    def create_subscription(
        self, topic: str, type_name: str, callback: Callable[[Message], None], qos: QoSProfile | int = HISTORY_DEPTH
    ) -> Subscription:
        """Pass each message, as `cdr.deserialize` returns it, to `callback` while this driver spins."""

        def receive(data: bytes) -> None:
            callback(cdr.deserialize(data, type_name))

        return self.node.create_subscription(import_interface(type_name), topic, receive, qos, raw=True)

    def spin_for(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Run callbacks for `seconds`, or until `until()` is true. Return whether it became true."""
        deadline = time.monotonic() + seconds
        while not until():
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                return False
            self._executor.spin_once(timeout_sec=min(remaining_seconds, SPIN_TIMEOUT_SECONDS))
        return True

    def wait_until(
        self, condition: Callable[[], object], description: str, timeout_seconds: float = STARTUP_TIMEOUT_SECONDS
    ) -> None:
        """Spin until `condition()`. Raise SuperPointError with `description` on a timeout, or if a node exits."""

        def has_node_exited() -> bool:
            return any(process.poll() is not None for process in self.processes)

        self.spin_for(timeout_seconds, lambda: condition() or has_node_exited())
        if not condition():
            cause = "a node exited" if has_node_exited() else f"timed out after {timeout_seconds:g} s"
            raise SuperPointError(f"{cause} while waiting for {description}")

    def call_service(self, service: str, type_name: str, **fields: object) -> Message:
        """Return the response to a request with `fields`."""
        if service not in self._clients:
            self._clients[service] = self.node.create_client(import_interface(type_name), service)
        client = self._clients[service]
        self.wait_until(client.service_is_ready, service)
        future = client.call_async(client.srv_type.Request(**fields))
        self.wait_until(future.done, f"the response of {service}")
        return future.result()

    def request_transition(self, node_name: str, transition: str) -> bool:
        """Return whether a lifecycle `transition`, such as "activate", succeeded."""
        message = Transition(id=getattr(Transition, f"TRANSITION_{transition.upper()}"))
        response = self.call_service(f"/{node_name}/change_state", "lifecycle_msgs/srv/ChangeState", transition=message)
        return bool(response.success)

    def set_parameters(self, node_name: str, **values: object) -> SetParametersResult:
        """Set all `values` atomically."""
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        service = f"/{node_name}/set_parameters_atomically"
        return self.call_service(service, "rcl_interfaces/srv/SetParametersAtomically", parameters=parameters).result

    def close(self) -> None:
        """End the started processes, and leave the ROS graph."""
        for process in self.processes:
            process.send_signal(signal.SIGINT)
        for process in self.processes:
            try:
                process.wait(SHUTDOWN_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
        self._executor.shutdown()
        self.node.destroy_node()
        rclpy.shutdown(context=self._context)
