"""Trajectories, listings and pose files, as tools and spreadsheets save them."""

import os
from pathlib import Path

import numpy as np
import pytest

from superpoint_ros.errors import InputError
from superpoint_ros.geometry.pose import load_pose, make_pose, make_pose_from_quaternion
from superpoint_ros.geometry.trajectory import Trajectory
from superpoint_ros.io.sources.listings import read_listing
from superpoint_ros.io.trajectory_files import format_tum_trajectory, read_trajectory

STAMP = 1_403_715_277_250_000_000
POSE = make_pose([[1, 0, 0], [0, 0.28, -0.96], [0, 0.96, 0.28]], [1.5, 2, 3])  # qx = 0.6, qw = 0.8
EUROC_HEADER = "#timestamp, " + ", ".join(
    [f"p_RS_R_{axis} [m]" for axis in "xyz"]
    + [f"q_RS_{axis} []" for axis in "wxyz"]
    + [f"{name}_{axis} [m s^-1]" for name in ("v_RS_R", "b_w_RS_S", "b_a_RS_S") for axis in "xyz"]
)
ROSTOPIC_HEADER = "%time,field.header.seq,field.header.stamp,field.header.frame_id," + ",".join(
    [f"field.pose.position.{axis}" for axis in "xyz"] + [f"field.pose.orientation.{axis}" for axis in "xyzw"]
)


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "content",
    [
        "1403715277.25 1.5 2 3 0.6 0 0 0.8",
        "# axes x y z in meters\n1403715277.25 1.5 2 3 0.6 0 0 0.8",
        "# t tx ty tz qx qy qz qw (camera-to-world, metres; x right, y down)\n1403715277.25 1.5 2 3 0.6 0 0 0.8",
        "# Format: time [s] x y z qw qx qy qz\n1403715277.25 1.5 2 3 0.8 0.6 0 0",
        "# time, position, quaternion (wxyz)\n1403715277.25 1.5 2 3 0.8 0.6 0 0",
        f"{EUROC_HEADER}\n{STAMP},1.5,2,3,0.8,0.6,0,0" + ",0" * 9,
        f"{STAMP},1.5,2,3,0.8,0.6,0,0" + ",0" * 9,
        "#timestamp [ns],p_x,p_y,p_z,q_w,q_x,q_y,q_z\n1.40371527725e+18,1.5,2,3,0.8,0.6,0,0",
        f"# t,tx,ty,tz,qx,qy,qz,qw\n{STAMP},1.5,2,3,0.6,0,0,0.8",
        f"{ROSTOPIC_HEADER}\n{STAMP + 999},7,{STAMP},world,1.5,2,3,0.6,0,0,0.8",
        "header.stamp.sec,header.stamp.nanosec,x,y,z,qx,qy,qz,qw\n1403715277,250000000,1.5,2,3,0.6,0,0,0.8",
        '"qw","qx","qy","qz","Time (ms)","X (mm)","Y (mm)","Z (mm)"\r\n0.8,0.6,0,0,1403715277250,1500,2000,3000\r\n',
        ",timestamp,x,y,z,qx,qy,qz,qw\n0,1403715277.25,1.5,2,3,0.6,0,0,0.8",
        "\ufeffsep=;\nRun 3;;;\n;;;\nt;x;y;z;qx;qy;qz;qw;\n1403715277,25;1,5;2;3;0,6;0;0;0,8;\n;;;",
        "t\tx\ty\tz\tqx\tqy\tqz\tqw\n1403715277,25\t1,5\t2\t3\t0,6\t0\t0\t0,8".encode("utf-16"),
        "# mesuré\n1403715277.25 1.5 2 3 0.6 0 0 0.8".encode("latin-1"),
        "time,x,y,z,qx,qy,qz,qw\n2014-06-25T18:54:37.25+02:00,1.5,2,3,0.6,0,0,0.8",
    ],
)
def test_each_spelling_of_a_trajectory_gives_the_same_pose(write_file, content):
    trajectory = read_trajectory(write_file(content))
    assert trajectory.stamps == [STAMP]
    np.testing.assert_allclose(trajectory.poses, [POSE], atol=1e-12)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{STAMP},1,2,3,1,0,0,0", "TUM's or EuRoC's order"),
        ("t x y z q0 q1 q2 q3\n1 1 2 3 1 0 0 0", "no column named qx"),
        ("# poses\n1 0 0 0 0 0 0 1\n2 0 0 0 0 0 1\n3 0 0 0 0 0 0 1", "line 3: 7 values"),
        ("1 0 0 0 0 0 0 1\n2 0 0 0 0 0 0 2", "line 2: expected a finite position and a unit quaternion"),
        ("1 0 0 0 0 1 0 0 0 0 1 0", "no times"),
        ("t [ns],x,y,z,qx,qy,qz,qw\n0.5,0,0,0,0,0,0,1\n0.6,0,0,0,0,0,0,1", "cannot be in ns"),
        ("t,x,y,z,qx,qy,qz,qw\n" + "1.40372E+18,0,0,0,0,0,0,1\n" * 2, "rounded"),
        ("t,x,y,z,qx,qy,qz,qw", "no poses"),
    ],
)
def test_an_ambiguous_or_invalid_trajectory_is_refused(write_file, content, cause):
    with pytest.raises(InputError, match=cause):
        read_trajectory(write_file(content))


def test_a_trajectory_survives_the_tum_format(write_file):
    rng = np.random.default_rng(0)
    quaternions = np.r_[rng.normal(size=(50, 4)), np.eye(4)]
    quaternions /= np.linalg.norm(quaternions, axis=1, keepdims=True)
    stamps = [STAMP + 10**7 * index for index in range(54)]
    expected = Trajectory(stamps, make_pose_from_quaternion(rng.normal(size=(54, 3)), quaternions))
    actual = read_trajectory(write_file(format_tum_trajectory(expected)))
    assert actual.stamps == stamps
    np.testing.assert_allclose(actual.poses, expected.poses, atol=1e-8)


def test_interpolation_is_linear_in_position_and_angle_and_skips_gaps():
    trajectory = Trajectory([0, 10**8, 10**9], np.array([np.eye(4), POSE, POSE]))
    expected = make_pose([[1, 0, 0], [0, 0.8, -0.6], [0, 0.6, 0.8]], [0.75, 1, 1.5])
    np.testing.assert_allclose(trajectory.interpolate_pose(5 * 10**7), expected, atol=1e-12)
    assert trajectory.interpolate_pose(5 * 10**8) is trajectory.interpolate_pose(2 * 10**9) is None


@pytest.mark.parametrize("start", [0, 3600 * 10**9, STAMP])
@pytest.mark.parametrize("unit", [10**9, 10**6, 10**3, 1])
def test_the_time_unit_follows_from_the_values(write_file, start, unit):
    expected = [start + index * 50_000_000 for index in range(5)]
    times = [f"{stamp // unit}.{stamp % unit:09d}" if unit == 10**9 else stamp // unit for stamp in expected]
    assert read_listing(write_file("".join(f"{time},a.png\n" for time in times)), Path()).stamps == expected


@pytest.mark.parametrize(
    "content",
    [
        "# color images\n1.5 rgb/a 1.png\n\n1.75\trgb\\b.png \n",
        "# id timestamp image_name\n0 1.5 rgb/a 1.png\n1 1.75 rgb/b.png",
        "7 1.5 rgb/a 1.png\n8 1.75 rgb/b.png",
        '"File","Time [ms]","Exposure time [us]"\n"rgb/a 1.png","1500","20.5"\n"rgb/b.png","1750","21.5"',
        "1,5;rgb/a 1.png\r1,75;rgb/b.png",
        "1970-01-01 00:00:01.5 rgb/a 1.png\n1970-01-01 00:00:01.75 rgb/b.png",
    ],
)
def test_each_spelling_of_a_listing_gives_the_same_frames(write_file, content):
    files, stamps = read_listing(write_file(content), Path("root"))
    assert (files, stamps) == ([Path("root/rgb/a 1.png"), Path("root/rgb/b.png")], [1_500_000_000, 1_750_000_000])


def test_a_listing_keeps_a_file_name_that_is_not_utf8(write_file):
    assert os.fsencode(read_listing(write_file(b"1 caf\xe9.png"), Path()).files[0]) == b"caf\xe9.png"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0 a.png\n5 b.png\n10 c.png", "could be in s or ms"),
        ("t,file\nn/a,a.png\n1,b.png\n2,c.png", "line 2: 'n/a' is not a time"),
        ("1.5 20.5 a.png\n1.75 21.5 b.png", "2 columns that could be the time"),
        ("a.png\nb.png", "line 1: expected a time"),
    ],
)
def test_an_ambiguous_or_invalid_listing_is_refused(write_file, content, cause):
    with pytest.raises(InputError, match=cause):
        read_listing(write_file(content), Path())


@pytest.mark.parametrize(
    "content",
    [
        str(POSE),
        str(POSE.tolist()),
        "[1, 0, 0, 1.5; 0, 0.28, -0.96, 2; 0, 0.96, 0.28, 3]",
        "right from left\n1 0 0 1,5\n0 0,28 -0,96 2\n0 0,96 0,28 3",
    ],
)
def test_each_spelling_of_a_pose_file_gives_the_same_matrix(write_file, content):
    np.testing.assert_array_equal(load_pose(str(write_file(content))), POSE[:3])


@pytest.mark.parametrize(("matrix", "cause"), [(POSE.T, "transposed"), (np.diag([1, 1, -1, 1]), "not a rotation")])
def test_an_invalid_pose_file_is_refused(write_file, matrix, cause):
    with pytest.raises(InputError, match=cause):
        load_pose(str(write_file(str(matrix))))
