"""ROS message codecs. They do not need rclpy."""
