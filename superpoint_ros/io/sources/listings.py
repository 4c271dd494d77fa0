"""Reads the text files that list a dataset's images and their times."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from superpoint_ros.errors import InputError
from superpoint_ros.io.sources.files import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES
from superpoint_ros.io.stamps import find_time_column, find_time_unit, parse_stamps
from superpoint_ros.text_files import DATE_TIME, NUMBER, Row, Table, check_column_count, read_table

FILE_SUFFIXES = tuple(IMAGE_SUFFIXES | UNSUPPORTED_IMAGE_SUFFIXES)


class ImageSequence(NamedTuple):
    """Image files, and their stamps in nanoseconds."""

    files: Sequence[Path]
    stamps: Sequence[int]


def read_listing(path: Path, image_directory: Path, default_unit: str = "") -> ImageSequence:
    """Read a table with a time and a file name, relative to `image_directory`, on each line.

    The columns may be in any order. Of several numeric columns, the header must name the time, unless the others
    count the frames. `default_unit` is the time unit that the dataset's format specifies.
    """
    table = read_table(path, FILE_SUFFIXES)
    if not table.rows:
        raise InputError(f"{path} lists no images: expected a time and a file name on each line")
    rows = [_merge_cells(table, row) for row in table.rows]
    check_column_count(table, [cells for cells, _ in rows])
    files = [image_directory / cells[name_index].replace("\\", "/") for cells, name_index in rows]
    return ImageSequence(files, _read_time_column(table, [cells for cells, _ in rows], default_unit))


def read_times(path: Path) -> list[int]:
    """Read a table with one time on each line, such as KITTI's times.txt and timestamps.txt."""
    table = read_table(path)
    rows = [[" ".join(cells)] if DATE_TIME.fullmatch(" ".join(cells)) else cells for _, cells in table.rows]
    check_column_count(table, rows)
    return _read_time_column(table, rows, "s") if rows else []


def _merge_cells(table: Table, row: Row) -> tuple[list[str], int]:
    """Rejoin a date and a file name that contain spaces, and return the cells and the index of the name."""
    cells = list(row.cells)
    if len(cells) > 1 and DATE_TIME.fullmatch(" ".join(cells[:2])):
        cells[:2] = [" ".join(cells[:2])]
    end = next((index for index, cell in enumerate(cells) if cell.lower().endswith(FILE_SUFFIXES)), None)
    if end is None or len(cells) < 2:
        raise InputError(
            f"{table.path}, line {row.line_number}: expected a time and an image's file name, not {' '.join(cells)!r}"
        )
    start = end
    if table.is_whitespace_delimited:
        start = next(index for index, cell in enumerate(cells) if not _is_time(cell))
    cells[start : end + 1] = [" ".join(cells[start : end + 1])]
    return cells, start


def _read_time_column(table: Table, rows: list[list[str]], default_unit: str) -> list[int]:
    columns = [list(column) for column in zip(*rows, strict=True)]
    candidates = [index for index, column in enumerate(columns) if any(map(_is_time, column))]
    unit = ""
    for header in table.list_header_candidates():
        if (index := find_time_column(header)) is not None and (len(header) == len(columns) or len(candidates) == 1):
            unit = find_time_unit(header[index])
            candidates = [index] if len(header) == len(columns) and index in candidates else candidates
            break
    if len(candidates) > 1:
        candidates = [index for index in candidates if not _is_counter(columns[index])] or candidates[:1]
    if not candidates:
        row = table.rows[0]
        raise InputError(f"{table.path}, line {row.line_number}: expected a time in {' '.join(row.cells)!r}")
    if len(candidates) > 1:
        raise InputError(
            f"{table.path} has {len(candidates)} columns that could be the time: "
            "name the columns in a header line, such as 'id timestamp filename'"
        )
    return parse_stamps(table, columns[candidates[0]], unit, default_unit)


def _is_time(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or DATE_TIME.fullmatch(cell))


def _is_counter(column: list[str]) -> bool:
    """Return whether `column` holds frame numbers, which may skip the frames that were dropped."""
    if not all(cell.isdecimal() and len(cell) < 10 for cell in column):
        return False
    return 0 <= int(column[-1]) - int(column[0]) < 2 * len(column)
