"""Fixtures that share node processes among the tests of a module, which lists this file in `pytest_plugins`."""

from contextlib import closing

import pytest


@pytest.fixture(scope="module")
def shared_driver(tmp_path_factory):
    pytest.importorskip("rclpy", reason="needs rclpy")
    from support.node_driver import NodeTestDriver

    with closing(NodeTestDriver(tmp_path_factory.mktemp("nodes"))) as driver:
        yield driver


@pytest.fixture
def driver(shared_driver):
    yield shared_driver
    shared_driver.reset()
