"""The optional dependencies. setup.py reads them too, since a colcon build has no usable record of extras."""

EXTRAS = {
    "ros": [
        "ros-jazzy-rclpy[fastrtps]",
        "ros-jazzy-sensor-msgs",
        "ros-jazzy-diagnostic-msgs",
        "ros-jazzy-nav-msgs",
        "ros-jazzy-std-srvs",
    ],
    "export": ["h5py>=3.7"],
    "report": ["jinja2>=3.0.3", "matplotlib>=3.6"],
    "models": ["onnx>=1.16"],
    "train": ["onnx>=1.16", "onnxscript", "pooch>=1.6", "safetensors", "torch>=2.11"],
    "dev": ["import-linter", "mypy", "pytest", "pytest-xdist", "ruff"],
}
