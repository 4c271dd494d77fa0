"""A damaged, unwritable or outdated kernel cache means a recompile."""

import runpy

import pytest

from superpoint_ros.core.kernels import disk_cache

SOURCE = """
from superpoint_ros.core.kernels.jit import kernel

@kernel
def add_constant(value):
    return value + {constant}
"""


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Define and call a kernel as a new process would. Returns whether it came from the cache."""
    monkeypatch.setattr(disk_cache, "KERNEL_CACHE", tmp_path / "cache")

    def run(constant=1):
        disk_cache._hash_sources.cache_clear()
        (tmp_path / "source.py").write_text(SOURCE.format(constant=constant))
        kernel = runpy.run_path(str(tmp_path / "source.py"), run_name="source")["add_constant"]
        assert kernel(41) == 41 + constant
        return bool(kernel.stats.cache_hits)

    return run


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:500] + bytes(500) + data[1000:]],
    ids=["empty", "truncated", "zeroed block"],
)
def test_a_damaged_file_is_recompiled_and_replaced(run_kernel, tmp_path, damage):
    assert not run_kernel()
    (path,) = (tmp_path / "cache").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [run_kernel(), run_kernel()] == [False, True]


def test_an_unwritable_cache_compiles_at_each_start(run_kernel, tmp_path):
    (tmp_path / "cache").touch()
    assert [run_kernel(), run_kernel()] == [False, False]


def test_a_changed_source_is_recompiled(run_kernel):
    assert [run_kernel(1), run_kernel(2), run_kernel(1)] == [False, False, True]
