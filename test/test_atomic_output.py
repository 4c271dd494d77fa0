import os
import subprocess
import sys
import threading
import time

import pytest

from superpoint_ros.errors import OutputError
from superpoint_ros.io.atomic_output import STAGING_PREFIX, AtomicOutput, Destination, write_file
from superpoint_ros.offline.pipeline import StoppedError, iter_in_background, map_in_parallel


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*") if path.is_file()}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).write_text(text)


def make_model_destination(directory, force=True):
    return Destination(directory / "m.onnx", force, side_files=[directory / "m.float.onnx", directory / "m.json"])


def stage_model(output):
    output.path.write_text("new")
    output.path.with_name("m.json").write_text("new")


OLD_MODEL = {"m.onnx": "old", "m.float.onnx": "old", "m.json": "old", "other.json": "old"}


def test_force_replaces_the_file_with_its_side_files(tmp_path):
    write_files(tmp_path, OLD_MODEL)
    with AtomicOutput(make_model_destination(tmp_path)) as output:
        stage_model(output)
        assert output.commit() == tmp_path / "m.onnx"
    assert read_files(tmp_path) == {"m.onnx": "new", "m.json": "new", "other.json": "old"}


def test_a_side_file_alone_needs_force(tmp_path):
    write_files(tmp_path, {"m.json": "old"})
    with pytest.raises(OutputError, match=r"m\.json exists"):
        AtomicOutput(make_model_destination(tmp_path, force=False))


def test_incomplete_runs_are_saved_beside_the_output_and_each_other(tmp_path):
    write_files(tmp_path, OLD_MODEL)
    for stem in ("m.partial", "m.partial-2"):
        with AtomicOutput(make_model_destination(tmp_path)) as output:
            stage_model(output)
            assert output.commit(complete=False) == tmp_path / f"{stem}.onnx"
    new_names = "m.partial.onnx", "m.partial.json", "m.partial-2.onnx", "m.partial-2.json"
    assert read_files(tmp_path) == OLD_MODEL | dict.fromkeys(new_names, "new")


@pytest.mark.parametrize(("is_recoverable", "saved_files"), [(False, {}), (True, {"m.partial.onnx": "new"})])
def test_an_exception_leaves_the_earlier_output(tmp_path, is_recoverable, saved_files):
    write_files(tmp_path, OLD_MODEL)
    with pytest.raises(KeyError), AtomicOutput(make_model_destination(tmp_path)) as output:
        output.path.write_text("new")
        output.is_recoverable = is_recoverable
        raise KeyError
    assert read_files(tmp_path) == OLD_MODEL | saved_files


@pytest.mark.parametrize("force", [False, True])
def test_a_file_that_appears_in_the_destination_is_kept_and_so_is_the_result(tmp_path, force):
    (tmp_path / "out").mkdir()
    with AtomicOutput(Destination(tmp_path / "out", force, is_earlier_output=lambda _: False)) as output:
        output.path.mkdir()
        write_files(output.path, {"result": "new"})
        write_files(tmp_path / "out", {"notes": "old"})
        with pytest.raises(OutputError, match=r"saved as .*out\.new"):
            output.commit()
    assert read_files(tmp_path) == {"out/notes": "old", "out.new/result": "new"}


def test_force_replaces_neither_an_input_behind_a_link_nor_a_special_file(tmp_path):
    write_files(tmp_path, {"image.png": "old"})
    (tmp_path / "link.png").symlink_to("image.png")
    os.mkfifo(tmp_path / "pipe")
    for output_name, input_name in (("link.png", "image.png"), ("image.png", "link.png")):
        with pytest.raises(OutputError, match="would replace the input"):
            write_file(Destination(tmp_path / output_name, True, [tmp_path / input_name]), b"new")
    with pytest.raises(OutputError, match="even --force"):
        write_file(Destination(tmp_path / "pipe", True), b"new")
    assert (tmp_path / "image.png").read_text() == "old"


def test_only_the_staging_directory_of_a_dead_process_is_removed(tmp_path):
    script = (
        "import os, pathlib, sys; from superpoint_ros.io.atomic_output import *;"
        "AtomicOutput(Destination(pathlib.Path(sys.argv[1]))).path.write_text('lost'); os._exit(0)"
    )
    with AtomicOutput(Destination(tmp_path / "running")) as output:
        output.path.write_text("new")
        subprocess.run([sys.executable, "-c", script, tmp_path / "killed"], check=True)
        assert len(list(tmp_path.glob(f"{STAGING_PREFIX}*"))) == 2
        write_file(Destination(tmp_path / "later"), b"new")
        output.commit()
    assert read_files(tmp_path) == {"running": "new", "later": "new"}


def test_parallel_stages_keep_the_order_and_bound_the_items_in_flight():
    produced = []

    def iter_numbers():
        for number in range(60):
            produced.append(number)
            yield number
        raise KeyError

    def square_slowly(number):
        time.sleep(0.002 * (number % 3))
        return number**2

    results = iter_in_background(map_in_parallel(square_slowly, iter_in_background(iter_numbers()), 3))
    with pytest.raises(KeyError):
        for number, result in enumerate(results):
            assert result == number**2
            assert len(produced) < number + 15
    assert number == 59


def test_the_consumer_stops_while_the_producer_is_blocked():
    is_blocked, is_released = threading.Event(), threading.Event()

    def iter_blocking():
        is_blocked.set()
        yield is_released.wait()

    with pytest.raises(StoppedError):
        next(iter_in_background(iter_blocking(), is_blocked.is_set))
    is_released.set()
