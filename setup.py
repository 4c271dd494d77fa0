import re
import runpy
from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

NAME = "superpoint_ros"
HERE = Path(__file__).resolve().parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / NAME / "__init__.py").read_text())[0]
LIBRARIES = re.findall(r"^\w.*", (HERE / "config/requirements.txt").read_text(), re.MULTILINE)
EXTRAS = runpy.run_path(str(HERE / NAME / "extras.py"))["EXTRAS"]

setup(
    name=NAME,
    version=VERSION,
    description="Learned keypoints and descriptors for ROS 2, on a CPU",
    license="Apache-2.0",
    python_requires=">=3.10",  # a robot's Python is its ROS distribution's: 3.10 in Humble, 3.12 in Jazzy
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={f"{NAME}.models": ["bundled/*.onnx", "bundled/*.npy"], f"{NAME}.evaluation": ["*.html"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.py")),
        (f"share/{NAME}/config", glob("config/*")),
    ],
    install_requires=[*LIBRARIES, "onnxruntime>=1.17", "opencv-python-headless>=4.5.4.58"],
    extras_require=EXTRAS,
    entry_points={
        "console_scripts": [
            "superpoint = superpoint_ros.cli.main:main",
            "superpoint_node = superpoint_ros.nodes.main:superpoint_node",
            "matcher_node = superpoint_ros.nodes.main:matcher_node",
            "odometry_node = superpoint_ros.nodes.main:odometry_node",
        ]
    },
    zip_safe=False,
)
