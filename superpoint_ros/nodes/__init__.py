"""The ROS 2 nodes. The only code that imports rclpy."""
