"""Installation checks, each with advice for what is missing."""

import importlib
import os
import platform
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from superpoint_ros.errors import format_install_command

DOT_PRODUCT_FLAGS = ("avx512_vnni", "avx_vnni", "asimddp")
SIMD_FLAGS = ("avx2", "avx512f", "asimd")
LIBRARIES = ("numpy", "numba", "onnxruntime", "cv2")
NODE_PACKAGES = ("rclpy", "sensor_msgs", "diagnostic_msgs", "nav_msgs", "std_srvs")


class CheckResult(NamedTuple):
    """What a check found, and how to fix it if it is a problem."""

    state: str
    advice: str = ""


def _check_cpu() -> CheckResult:
    flags = set(Path("/proc/cpuinfo").read_text().split())
    state = " ".join(
        [f"{platform.machine()}, {os.cpu_count()} cores:", *sorted(flags & {*SIMD_FLAGS, *DOT_PRODUCT_FLAGS})]
    )
    advice = "no 8-bit dot product, so the network is slower: if frames drop, set max_size or threads"
    return CheckResult(state, "" if flags & set(DOT_PRODUCT_FLAGS) else advice)


def _check_libraries() -> CheckResult:
    state = ", ".join(f"{name} {importlib.import_module(name).__version__}" for name in LIBRARIES)
    installed = {package.name for package in distributions()}
    for family in ("onnxruntime", "opencv"):
        if len(builds := sorted(name for name in installed if name.startswith(family))) > 1:
            return CheckResult(state, f"{' and '.join(builds)} overwrite each other: uninstall them, and install one")
    return CheckResult(state)


def _check_providers() -> CheckResult:
    import onnxruntime

    from superpoint_ros.models.session import PROVIDERS

    available = onnxruntime.get_available_providers()
    return CheckResult(", ".join(name for name, (provider_name, _) in PROVIDERS.items() if provider_name in available))


def _check_ros() -> CheckResult:
    if missing := [name for name in NODE_PACKAGES if not find_spec(name)]:
        return CheckResult(
            f"no {', '.join(missing)}",
            f"for the nodes, source a ROS 2 distribution or run {format_install_command('ros')}",
        )
    domain = os.environ.get("ROS_DOMAIN_ID", "0")
    advice = "" if find_spec("launch_ros") else "the nodes run, but the launch files need a sourced ROS 2 distribution"
    return CheckResult(f"{os.environ.get('ROS_DISTRO', 'rclpy wheels')}, domain {domain}", advice)


def _check_cache() -> CheckResult:
    from superpoint_ros.core.kernels.disk_cache import KERNEL_CACHE

    directory = KERNEL_CACHE
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        return CheckResult(
            f"{directory}: {error.strerror}", "set XDG_CACHE_HOME to a writable directory, for a fast start"
        )
    return CheckResult(f"{directory}, {len(list(directory.rglob('*.nbc')))} compiled kernels")


def _check_extraction() -> CheckResult:
    from superpoint_ros.extractor import Extractor
    from superpoint_ros.scenes import moving_scene

    return CheckResult(f"{len(Extractor()(moving_scene(1)[0]))} keypoints in a generated frame")


CHECKS: dict[str, Callable[[], CheckResult]] = {
    "CPU": _check_cpu,
    "libraries": _check_libraries,
    "providers": _check_providers,
    "ROS": _check_ros,
    "extraction": _check_extraction,
    "cache": _check_cache,
}
FAILED = "failed: "


def run_checks() -> Iterator[tuple[str, CheckResult]]:
    """Yield each check's name and result. The state of one that raises begins with FAILED."""
    for name, check in CHECKS.items():
        try:
            yield name, check()
        except Exception as error:  # a broken installation fails in any way, and the other checks still help
            yield name, CheckResult(FAILED + str(error), "install the libraries as the README says")
