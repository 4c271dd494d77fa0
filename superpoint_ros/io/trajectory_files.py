"""Reads and writes trajectories: TUM, EuRoC, KITTI, and any table whose header names its columns."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from superpoint_ros.datatypes import NANOSECONDS, Matrix
from superpoint_ros.errors import InputError
from superpoint_ros.geometry.pose import get_quaternion, is_rigid_transform, is_valid_pose, make_pose_from_quaternion
from superpoint_ros.geometry.trajectory import Trajectory
from superpoint_ros.io.stamps import find_time_column, find_time_unit, parse_stamps, split_words
from superpoint_ros.text_files import NUMBER, Table, check_column_count, read_table

POSE_FIELDS = ("x", "y", "z", "qx", "qy", "qz", "qw")
TUM_HEADER = ("time", *POSE_FIELDS)
EUROC_HEADER = ("time", "x", "y", "z", "qw", "qx", "qy", "qz")
EUROC_COLUMN_COUNT = 17  # the pose is followed by the velocity and two biases
MATRIX_COLUMN_COUNTS = (12, 16)
POSITION_WORDS = {"p", "t", "pos", "position", "translation", "trans"}
ROTATION_WORDS = {"q", "quat", "quaternion", "orientation", "ori", "rotation", "rot"}
METERS_PER_UNIT = {"mm": 1e-3, "cm": 1e-2}


def read_trajectory(path: Path, frame_stamps: Sequence[int] = (), default_header: Sequence[str] = ()) -> Trajectory:
    """Read camera-to-world poses from `path`.

    Args:
        path: A table with a position and a quaternion, or a row-major 3×4 or 4×4 matrix, on each line.
        frame_stamps: The stamps of the recording's frames, in nanoseconds. KITTI's rows have no time and take these.
        default_header: The columns of a file without a header, where the dataset's layout specifies them.
    """
    table = read_table(path)
    if not table.rows:
        raise InputError(f"{path} holds no poses")
    column_count = len(table.rows[0].cells)
    check_column_count(table, [row.cells for row in table.rows])
    header = _find_header(table, column_count)
    if header is None and not default_header and column_count in MATRIX_COLUMN_COUNTS:
        return _read_matrix_rows(table, frame_stamps)
    return _read_quaternion_rows(table, header or default_header or _infer_header(table, column_count), frame_stamps)


def format_tum_trajectory(trajectory: Trajectory) -> str:
    """Return `trajectory` in the TUM format: "seconds tx ty tz qx qy qz qw" on each line."""
    if not len(trajectory.stamps):
        return ""
    rows = np.column_stack([trajectory.poses[:, :3, 3], get_quaternion(trajectory.poses)])
    return "".join(
        f"{stamp // NANOSECONDS}.{stamp % NANOSECONDS:09d} {' '.join(f'{value:.9f}' for value in row)}\n"
        for stamp, row in zip(trajectory.stamps, rows, strict=True)
    )


def _get_pose_field(column_name: str) -> str:
    """Return the entry of POSE_FIELDS that a name such as "tx", "q_rs_w[]" or "pose.orientation.w" means, or ""."""
    words = split_words(re.sub(r"[\[(].*|[_ ][cm]?m$", "", column_name))
    if words and (match := re.fullmatch(r"(p|t|q|pos|quat)([xyzw])", words[-1])):
        words[-1:] = match.groups()
    if not words or words[-1] not in ("x", "y", "z", "w"):
        return ""
    qualifiers = set(words[:-1])
    if qualifiers & ROTATION_WORDS or words == ["w"]:
        return f"q{words[-1]}"
    return words[-1] if not qualifiers or qualifiers & POSITION_WORDS else ""


def _find_header(table: Table, column_count: int) -> Sequence[str] | None:
    """Return the names of the columns, or None if no line above the rows names them."""
    for names in table.list_header_candidates():
        known_names = [name for name in names if _get_pose_field(name) or find_time_column([name]) is not None]
        fields = set(map(_get_pose_field, known_names))
        if missing_fields := [field for field in POSE_FIELDS if field not in fields]:
            is_header = len(names) == column_count and len(fields - {""}) >= 3
            if is_header and not (column_count in MATRIX_COLUMN_COUNTS and fields <= {"", "x", "y", "z"}):
                raise InputError(f"{table.path}: the header has no column named {', '.join(missing_fields)}")
            continue
        if len(names) == column_count:
            return names
        if len(known_names) == column_count:  # the names are part of a sentence
            return known_names
        if len(names) < column_count and names == known_names and len(names) >= len(TUM_HEADER):
            return names  # only the leading columns are named
        raise InputError(f"{table.path}: the header names {len(names)} columns, and the rows have {column_count}")
    if column_count == len(TUM_HEADER):  # a comment such as "time, position, quaternion (wxyz)"
        for header, order in ((EUROC_HEADER, "wxyz"), (TUM_HEADER, "xyzw")):
            if re.search(r"[\W_q]*".join(order) + r"\b", " ".join(table.preamble).lower()):
                return header
    return None


def _infer_header(table: Table, column_count: int) -> Sequence[str]:
    """Without a header, only the complete TUM and EuRoC formats are unambiguous."""
    if column_count == EUROC_COLUMN_COUNT:
        return EUROC_HEADER
    if column_count != len(TUM_HEADER):
        raise InputError(
            f"{table.path}, line {table.rows[0].line_number}: {column_count} values, where TUM has 8, EuRoC 17 and "
            f"KITTI 12: name the columns in a header line, such as '{' '.join(TUM_HEADER)}'"
        )
    last_time = table.rows[-1].cells[0]
    if NUMBER.fullmatch(last_time) and float(last_time) >= 2**31:  # not in seconds, so not TUM
        raise InputError(
            f"{table.path} has no header, and its times are not in seconds, so the quaternion could be in TUM's or "
            f"EuRoC's order: add '# {' '.join(TUM_HEADER)}' or '# {' '.join(EUROC_HEADER)}' as the first line"
        )
    return TUM_HEADER


def _read_quaternion_rows(table: Table, header: Sequence[str], frame_stamps: Sequence[int]) -> Trajectory:
    fields = [_get_pose_field(name) for name in header]
    columns = [fields.index(field) for field in POSE_FIELDS]
    values = _parse_numbers(table, columns)
    values[:, :3] *= [METERS_PER_UNIT.get(split_words(header[column])[-1], 1) for column in columns[:3]]
    _check_rows(table, is_valid_pose(values[:, :3], values[:, 3:]), "a finite position and a unit quaternion")
    poses = make_pose_from_quaternion(values[:, :3], values[:, 3:])
    return Trajectory.from_entries(zip(_read_stamps(table, header, frame_stamps), poses, strict=True))


def _read_stamps(table: Table, header: Sequence[str], frame_stamps: Sequence[int]) -> Sequence[int]:
    column = find_time_column(header)
    if column is None:
        return _get_frame_stamps(table, frame_stamps)
    unit = find_time_unit(header[column])
    stamps = [row.cells[column] for row in table.rows]
    fraction_columns = [index for index, name in enumerate(header) if re.search(r"(nano|\bn)secs?$", name)]
    if unit == "s" and fraction_columns:  # a ROS time, in two columns
        stamps = [f"{row.cells[column]}.{row.cells[fraction_columns[0]].zfill(9)}" for row in table.rows]
    return parse_stamps(table, stamps, unit, "ns" if header is EUROC_HEADER else "", frame_stamps)


def _read_matrix_rows(table: Table, frame_stamps: Sequence[int]) -> Trajectory:
    poses = np.tile(np.eye(4), (len(table.rows), 1, 1))
    poses[:, :3] = _parse_numbers(table, range(12)).reshape(-1, 3, 4)
    _check_rows(table, is_rigid_transform(poses), "a row-major 3×4 pose, or a header that names the columns")
    return Trajectory.from_entries(zip(_get_frame_stamps(table, frame_stamps), poses, strict=True))


def _get_frame_stamps(table: Table, frame_stamps: Sequence[int]) -> Sequence[int]:
    if len(table.rows) != len(frame_stamps):
        raise InputError(
            f"{table.path} has no times, so it needs one pose for each image file: "
            f"it has {len(table.rows)} poses, and the input {len(frame_stamps)} image files"
        )
    return frame_stamps


def _parse_numbers(table: Table, columns: Sequence[int]) -> Matrix:
    values = np.empty((len(table.rows), len(columns)))
    for index, row in enumerate(table.rows):
        try:
            values[index] = [float(row.cells[column]) for column in columns]
        except (ValueError, IndexError) as error:
            raise InputError(f"{table.path}, line {row.line_number}: {error}") from error
    return values


def _check_rows(table: Table, is_valid: NDArray[np.bool_], expectation: str) -> None:
    if not np.all(is_valid):
        raise InputError(
            f"{table.path}, line {table.rows[int(np.argmin(is_valid))].line_number}: expected {expectation}"
        )
