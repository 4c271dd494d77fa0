"""Every setting, declared once. ROS parameters, command flags and the reference page derive from these."""
