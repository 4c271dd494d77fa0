"""Writing and reading bags with rosbags alone."""

from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import make_image_message

START, PERIOD, DELAY = 1_700_000_000 * 10**9, 50_000_000, 1234
KINDS = ("ros1", "sqlite3", "mcap", "zstd-file", "zstd-message")


def make_image_messages(frames, topic="/cam/image_raw"):
    stamps = (START + index * PERIOD for index in range(len(frames)))
    return [(topic, make_image_message(cdr.make_header(t, "optical"), f)) for t, f in zip(stamps, frames, strict=True)]


def write_bag(path, messages, kind="sqlite3"):
    store = get_typestore(Stores.ROS1_NOETIC) if kind == "ros1" else cdr.get_cdr_typestore()
    if kind == "ros1":
        writer = rosbag1.Writer(path := path.with_suffix(".bag"))
    else:
        plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
        if kind.startswith("zstd"):
            writer.set_compression(rosbag2.CompressionMode[kind[5:].upper()], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, message in sorted(messages, key=lambda entry: cdr.get_stamp(entry[1].header)):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            data = cdr.serialize(message)
            data = cdr.get_cdr_typestore().cdr_to_ros1(data, message.__msgtype__) if kind == "ros1" else data
            writer.write(connections[topic], cdr.get_stamp(message.header) + DELAY, data)
    return path


def read_bag(path):
    topics = {}
    with AnyReader([path], default_typestore=cdr.get_cdr_typestore()) as reader:
        for connection, _, data in reader.messages():
            topics.setdefault(connection.topic, []).append(reader.deserialize(data, connection.msgtype))
    return topics
