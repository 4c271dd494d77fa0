"""What the commands replace, and what they leave after a full disk or a signal."""

import resource
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

import pytest
from support.bags import make_image_messages, read_bag, write_bag
from support.outputs import count_frames, query_database, read_contents

from superpoint_ros.io.atomic_output import AtomicOutput

COMMAND = [sys.executable, "-m", "superpoint_ros"]
STAGING_PATTERN = ".superpoint-partial-*"


def assert_refused(superpoint, expected_message, *arguments):
    status, text = superpoint(*arguments)
    assert status == 1
    assert expected_message in text


def wait_for_staged_bytes(process, directory, byte_count):
    while process.poll() is None:
        if any(
            file.stat().st_size > byte_count
            for suffix in ("db3", "h5", "mp4")
            for file in directory.glob(f"{STAGING_PATTERN}/**/*.{suffix}")
        ):
            return
        time.sleep(0.02)


def test_an_existing_file_needs_force_and_survives_a_failed_run(superpoint, tmp_path, image_directory):
    (tmp_path / "out.h5").write_text("old")
    (tmp_path / "bad.png").write_text("not an image")
    assert_refused(superpoint, "--force", "extract", image_directory, "-o", tmp_path / "out.h5")
    assert_refused(superpoint, "bad.png", "extract", tmp_path / "bad.png", "-o", tmp_path / "out.h5", "--force")
    assert (tmp_path / "out.h5").read_text() == "old"


def test_force_replaces_a_directory_only_if_all_of_it_is_our_output(superpoint, tmp_path, image_directory, frames):
    image = image_directory / "frame7.png"
    assert superpoint("extract", image, "-o", tmp_path / "annotated")[0] == 0
    features = read_bag(tmp_path / "annotated")["/features"]
    recording = write_bag(tmp_path / "recording", [("/features_info", features[0]), *make_image_messages(frames)])
    next(recording.glob("*.db3")).rename(recording / "recording_0.db3")
    write_bag(tmp_path / "mcap", make_image_messages(frames), "mcap")
    shutil.copy(recording / "recording_0.db3", tmp_path / "annotated")
    for name in ("annotated", "recording", "mcap"):
        expected = read_contents(tmp_path / name)
        assert_refused(superpoint, "not an earlier output", "extract", image, "-o", tmp_path / name, "--force")
        assert read_contents(tmp_path / name) == expected


def test_force_replaces_a_bag_of_the_first_release(superpoint, tmp_path, image_directory):
    with tarfile.open(Path(__file__).parent / "stored/features-1.tar.gz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    bag = next((tmp_path / "old").rglob("metadata.yaml")).parent
    assert superpoint("extract", image_directory / "frame7.png", "-o", bag, "--force")[0] == 0
    assert count_frames(bag) == 1


def test_force_keeps_a_users_file_in_an_evaluation(superpoint, tmp_path, image_directory):
    arguments = "eval", image_directory, "-c", "klt", "-o", tmp_path / "out", "--force"
    assert superpoint(*arguments)[0] == superpoint(*arguments)[0] == 0
    (tmp_path / "out/groundtruth.tum").write_text("old")
    assert_refused(superpoint, "not an earlier output", *arguments)


def test_force_never_replaces_a_file_that_the_command_reads(superpoint, tmp_path, image_directory):
    shutil.copy(image_directory / "frame7.png", mask := tmp_path / "mask.png")
    assert superpoint("extract", image_directory, "-o", tmp_path / "bag")[0] == 0
    for arguments in [
        ("extract", image_directory, "-o", image_directory),
        ("extract", image_directory, "-o", tmp_path),
        ("show", image_directory, "-o", image_directory / "frame9.png"),
        ("show", image_directory, "--mask", mask, "-o", mask),
    ]:
        assert_refused(superpoint, "would replace the input", *arguments, "--force")


@pytest.mark.parametrize("name", ["out", "out.h5"])
def test_an_output_inside_the_input_directory_can_be_replaced(superpoint, image_directory, name):
    for flags in ([], ["--force"]):
        assert superpoint("extract", image_directory, "-o", image_directory / name, *flags)[0] == 0
    assert count_frames(image_directory / name) == 8


def test_a_models_name_is_not_taken_for_an_input_file(superpoint, tmp_path, image_directory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for flags in ([], ["--force"]):
        assert (
            superpoint("extract", image_directory / "frame7.png", "--model", "default", "-o", "default", *flags)[0] == 0
        )


def test_force_removes_the_old_databases_write_ahead_log(superpoint, python, tmp_path, image_directory):
    arguments = "extract", image_directory / "frame7.png", "-o", tmp_path / "out.db", "--force"
    assert superpoint(*arguments)[0] == 0
    script = "import os, sqlite3, sys; (d := sqlite3.connect(sys.argv[1])).executescript(sys.argv[2]); os._exit(0)"
    python(script, tmp_path / "out.db", "PRAGMA journal_mode = WAL; UPDATE cameras SET width = 1")
    assert (tmp_path / "out.db-wal").exists()
    assert superpoint(*arguments)[0] == 0
    assert query_database(tmp_path / "out.db", "SELECT width FROM cameras") == [(320,)]


def test_a_truncated_input_does_not_replace_a_complete_output(superpoint, tmp_path, frames):
    bag = write_bag(tmp_path / "in", make_image_messages(frames), "ros1")
    assert superpoint("extract", bag, "-o", tmp_path / "out")[0] == 0
    bag.write_bytes(bag.read_bytes()[: bag.stat().st_size // 2])
    status, text = superpoint("extract", bag, "-o", tmp_path / "out", "--force")
    assert (status, count_frames(tmp_path / "out"), count_frames(tmp_path / "out.partial")) == (3, 8, 3)
    assert "out.partial is partial" in text


@pytest.fixture
def limit_file_size():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda byte_count: resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("command", "name"), [("extract", "out"), ("extract", "out.h5"), ("extract", "out.db"), ("show", "out.mp4")]
)
def test_a_full_disk_leaves_an_output_that_opens(superpoint, tmp_path, frames, limit_file_size, command, name):
    bag = write_bag(tmp_path / "in", make_image_messages(frames * 10))
    limit_file_size(800_000)
    status, text = superpoint(command, bag, "-o", tmp_path / name)
    assert status == 3
    assert "is partial: no space left" in text
    assert 0 < count_frames(tmp_path / name) < 80


@pytest.mark.parametrize("name", ["out.h5", "out.db"])
def test_a_write_that_fails_without_warning_leaves_only_complete_frames(
    superpoint, tmp_path, frames, limit_file_size, monkeypatch, name
):
    bag, thread_count = write_bag(tmp_path / "in", make_image_messages(frames * 10)), threading.active_count()
    monkeypatch.setattr(AtomicOutput, "check_free_space", lambda *_: None)  # as when another process fills the disk
    limit_file_size(700_000)
    status, text = superpoint("extract", bag, "-o", tmp_path / name)
    assert status == 3
    assert f"{count_frames(tmp_path / name)} frames written" in text
    assert threading.active_count() <= thread_count + 2  # the watchdog and the progress bar end asynchronously


def test_a_failed_write_is_a_failure_and_keeps_the_earlier_file(superpoint, tmp_path, image_directory, limit_file_size):
    (tmp_path / "out.png").write_text("old")
    limit_file_size(20_000)
    assert_refused(superpoint, "cannot write", "show", image_directory, "-o", tmp_path / "out.png", "--force")
    assert (tmp_path / "out.png").read_text() == "old"


@pytest.mark.parametrize(
    ("command", "name", "signal_number"),
    [("extract", "out", signal.SIGINT), ("extract", "out.h5", signal.SIGTERM), ("show", "out.mp4", signal.SIGHUP)],
)
def test_a_signal_saves_the_run_beside_the_earlier_output(
    superpoint, tmp_path, image_directory, command, name, signal_number
):
    output = tmp_path / name
    assert superpoint(command, image_directory, "-o", output)[0] == 0
    for number in range(1000):
        (image_directory / f"more{number}.png").symlink_to(image_directory / "frame7.png")
    arguments = ["env", "--default-signal=HUP", *COMMAND, command, image_directory, "-o", output, "--force"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        wait_for_staged_bytes(process, tmp_path, 200_000)
        process.send_signal(signal_number)
        assert "is partial: interrupted" in process.communicate()[1]
    assert process.returncode == 128 + signal_number
    assert count_frames(output) == 8
    assert 0 < count_frames(output.with_name(f"out.partial{output.suffix}")) < 1000
    assert not list(tmp_path.glob(STAGING_PATTERN))


def test_a_signal_ends_an_endless_native_call_and_nohup_ignores_only_sighup(tmp_path):
    script = """
import hashlib, pathlib, sys
from superpoint_ros.cli.signals import handle_signals
from superpoint_ros.io.atomic_output import AtomicOutput, Destination
with handle_signals(), AtomicOutput(Destination(pathlib.Path(sys.argv[1]))) as output:
    output.path.write_text("new")
    output.is_recoverable = True
    print(flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
"""
    with subprocess.Popen(
        ["nohup", sys.executable, "-c", script, tmp_path / "out.txt"], stdout=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(0.1)
            process.send_signal(signal.SIGHUP)
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 128 + signal.SIGTERM
        finally:
            process.kill()
    assert [path.name for path in tmp_path.iterdir()] == ["out.partial.txt"]
