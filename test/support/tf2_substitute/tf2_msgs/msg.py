"""Takes the role of tf2_msgs, which has no wheel. Both ends exchange serialized bytes, so any unbounded type serves."""

from std_msgs.msg import UInt8MultiArray

TFMessage = UInt8MultiArray
