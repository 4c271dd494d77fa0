"""Real nodes in their own processes, driven over DDS on localhost."""

import itertools
import os
from dataclasses import replace
from pathlib import Path

from rclpy.qos import QoSProfile, ReliabilityPolicy

from superpoint_ros.harness.driver import NodeDriver
from superpoint_ros.messages import cdr
from superpoint_ros.messages.features_info import STRING, FeaturesInfo
from superpoint_ros.messages.images import CAMERA_INFO, IMAGE, make_image_message
from superpoint_ros.messages.point_clouds import POINT_CLOUD, make_features_cloud
from superpoint_ros.nodes.endpoints import LATCHED_QOS
from superpoint_ros.nodes.launch_config import EXTRACTOR, MATCHER, ODOMETRY

BEST_EFFORT = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
NODES = {node.name: node for node in (EXTRACTOR, MATCHER, ODOMETRY)}
HEARTBEAT_PROFILE = Path(__file__).with_name("fastdds_fast_heartbeat.xml")
OK, WARN, ERROR = 0, 1, 2


class NodeTestDriver(NodeDriver):
    def __init__(self, directory):
        os.environ.setdefault("FASTRTPS_DEFAULT_PROFILES_FILE", str(HEARTBEAT_PROFILE))
        super().__init__()
        self._log_file = (directory / "nodes.log").open("ab")
        self._log_offset = 0
        self._shared_processes = {}
        self._active_nodes = []
        self._test_publishers, self._test_subscriptions = [], []
        self.stamps = itertools.count(10**9, 50_000_000)

    @property
    def log(self):
        return Path(self._log_file.name).read_bytes()[self._log_offset :].decode()

    def run_node(self, executable="superpoint_node", *arguments, **parameters):
        return self.start_node(executable, *arguments, log_file=self._log_file, **parameters)

    def activate_node(self, name="superpoint", **parameters):
        """Activate a node whose process tests share, with default values for the other settings."""
        if name not in self._shared_processes:
            self._shared_processes[name] = self.run_node(NODES[name].executable, autostart=False)
        defaults = {s.name: s.default for group in NODES[name].settings_groups for s in group.get_declarations()}
        result = self.set_parameters(name, **defaults | parameters)
        assert result.successful, result.reason
        assert self.request_transition(name, "configure"), self.log
        self._active_nodes.append(name)
        assert self.request_transition(name, "activate"), self.log
        return self._shared_processes[name]

    def reset(self):
        """Return the shared nodes and the ROS graph to their state before the test."""
        while self._active_nodes:
            name = self._active_nodes.pop()
            for state, transition in (("active", "deactivate"), ("inactive", "cleanup")):
                if self.get_state(name) == state:
                    assert self.request_transition(name, transition)
        while self._test_publishers:
            self.node.destroy_publisher(self._test_publishers.pop())
        while self._test_subscriptions:
            self.node.destroy_subscription(self._test_subscriptions.pop())
        log = self.log
        self._log_offset += len(log.encode())
        print(log)
        assert "Traceback" not in log

    def create_publisher(self, *arguments, **options):
        self._test_publishers.append(super().create_publisher(*arguments, **options))
        return self._test_publishers[-1]

    def create_subscription(self, *arguments, **options):
        self._test_subscriptions.append(super().create_subscription(*arguments, **options))
        return self._test_subscriptions[-1]

    def create_camera(self, topic="image", **options):
        return self.create_publisher(topic, IMAGE, **options)

    def collect_messages(self, topic, type_name=POINT_CLOUD, **options):
        messages = []
        self.create_subscription(topic, type_name, messages.append, **options)
        return messages

    def make_header(self):
        return cdr.make_header(next(self.stamps), "optical")

    def make_image(self, pixels):
        return make_image_message(self.make_header(), pixels)

    def retry_until(self, condition, action, description="a response"):
        """Repeat `action`, because discovery completes at different times in the two processes."""
        self.wait_until(lambda: condition() or (action(), self.spin_for(0.3, condition))[1], description, 30)

    def publish_and_wait(self, publisher, message, responses):
        """Publish `message` until one of `responses` has its header, and return that one."""

        def find_responses():
            return [response for response in responses if response.header == message.header]

        self.retry_until(find_responses, lambda: publisher.publish(cdr.serialize(message)))
        return find_responses()[0]

    def get_state(self, name="superpoint"):
        return self.call_service(f"/{name}/get_state", "lifecycle_msgs/srv/GetState").current_state.label

    def collect_diagnostics(self, name="superpoint"):
        """Return a list that receives each status of the node as a dictionary, with `level` and `message`."""
        statuses = []

        def receive(report):
            for status in report.status:
                if status.name == f"/{name}":
                    values = {pair.key: pair.value for pair in status.values}
                    statuses.append(values | {"level": status.level, "message": status.message})

        self.create_subscription("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray", receive)
        return statuses

    def wait_for_diagnostics(self, predicate=lambda status: True, name="superpoint"):
        statuses = self.collect_diagnostics(name)
        self.wait_until(lambda: any(map(predicate, statuses)), "the diagnostics", 20)
        return next(filter(predicate, statuses))

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log, f"{text!r} in the log", 60)

    def close(self):
        super().close()
        self._log_file.close()


class FeaturePublisher:
    """Publishes what the extractor node and a camera driver publish under `prefix`."""

    def __init__(self, driver, prefix=""):
        self.features = driver.create_publisher(prefix + "features", POINT_CLOUD)
        self.features_info = driver.create_publisher(prefix + "features_info", STRING, LATCHED_QOS)
        self.camera_info = driver.create_publisher(prefix + "camera_info", CAMERA_INFO)
        self._info = None
        publishers = self.features, self.features_info, self.camera_info
        driver.wait_until(lambda: all(publisher.get_subscription_count() for publisher in publishers), "the matcher")

    def publish(self, header, features, camera_info=None):
        if camera_info:
            self.camera_info.publish(cdr.serialize(replace(camera_info, header=header)))
        if (info := FeaturesInfo.from_features(features, "/image")) != self._info:
            self.features_info.publish(cdr.serialize(info.to_message()))
            self._info = info
        self.features.publish(cdr.serialize(make_features_cloud(header, features)))
