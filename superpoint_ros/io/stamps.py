"""Converts the time column of a text file to nanoseconds. The header or the values give the unit."""

import re
from collections.abc import Sequence
from datetime import datetime, timezone
from decimal import Decimal
from itertools import pairwise
from statistics import median_low

from superpoint_ros.datatypes import NANOSECONDS
from superpoint_ros.errors import InputError
from superpoint_ros.text_files import DATE_TIME, NUMBER, Table

UNITS = {"s": NANOSECONDS, "ms": 10**6, "us": 10**3, "ns": 1}  # nanoseconds per unit
UNIT_PATTERNS = {
    "ns": r"ns|nsecs?|nanos|nanosec(ond)?s?",
    "us": r"[uµμ]s|usecs?|micros|microsec(ond)?s?",
    "ms": r"ms|msecs?|millis|millisec(ond)?s?",
    "s": r"s|secs?|seconds?",
}
TIME_WORDS = {"t", "ts", "time", "times", "stamp", "stamps", "timestamp", "timestamps", "sec", "secs", "seconds"}
MAX_STAMP = 2**31 * NANOSECONDS  # a message's seconds are an int32
MIN_UNIX_STAMP = 946_684_800 * NANOSECONDS  # the year 2000
MAX_UNIX_INTERVAL = 3600 * NANOSECONDS
MIN_PLAUSIBLE_INTERVAL, MAX_PLAUSIBLE_INTERVAL = 10**6, 10 * NANOSECONDS
MIN_INTERVAL = 1000  # nanoseconds; a shorter interval means that the header's unit is wrong


def split_words(column_name: str) -> list[str]:
    """Split a column name such as "p_rs_r_x[m]" into its words."""
    return re.findall(r"[^\W_]+", column_name)


def find_time_column(header: Sequence[str]) -> int | None:
    """Return the index of the time column in `header`, preferring a message's stamp to its time of receipt."""
    indices = [index for index, name in enumerate(header) if _is_time_column(name)]
    return min(indices, key=lambda index: "header" not in header[index], default=None)


def _is_time_column(name: str) -> bool:
    words = split_words(name)
    is_translation = words[:1] == ["t"] and words[-1] in ("x", "y", "z")
    return bool(TIME_WORDS & set(words)) and not is_translation and "exposure" not in words


def find_time_unit(column_name: str) -> str:
    """Return the key of UNITS that `column_name` states, or ""."""
    words = split_words(column_name)
    return next((unit for unit, regex in UNIT_PATTERNS.items() if any(re.fullmatch(regex, w) for w in words)), "")


def parse_stamps(
    table: Table, cells: Sequence[str], unit: str = "", default_unit: str = "", reference: Sequence[int] = ()
) -> list[int]:
    """Convert `cells`, one from each row of `table`, to nanoseconds.

    Args:
        table: The file, for error messages.
        cells: Numbers, or ISO 8601 dates, which are in UTC unless they have an offset.
        unit: The unit that the header states, if any.
        default_unit: The unit that the file's format specifies. It decides where the values allow several.
        reference: Stamps of the same recording, in nanoseconds. They decide likewise.
    """
    if cells and all(DATE_TIME.fullmatch(cell) for cell in cells):
        return [_parse_date_time(table, cell) for cell in cells]
    for row, cell in zip(table.rows, cells, strict=True):
        if not NUMBER.fullmatch(cell) or not 0 <= float(cell) < MAX_STAMP:
            raise InputError(f"{table.path}, line {row.line_number}: {cell[:40]!r} is not a time from 1970 to 2038")
    values = [Decimal(cell) for cell in cells]
    if not values:
        return []
    intervals = [later - earlier for earlier, later in pairwise(sorted(set(values)))]
    interval = median_low(intervals) if intervals else None
    if any(re.fullmatch(r"\d(\.\d{1,5})?[eE]\+?(09|1\d)", cell) for cell in cells) and len(set(values)) < len(values):
        raise InputError(f"{table.path}: times such as {cells[0]} were rounded, probably by a spreadsheet")
    unit = unit or _infer_unit(table, values, interval, default_unit, reference)
    if max(values) * UNITS[unit] >= MAX_STAMP or (interval and interval * UNITS[unit] < MIN_INTERVAL):
        raise InputError(f"{table.path}: times such as {cells[-1]} cannot be in {unit}: correct the header's unit")
    return [int(value * UNITS[unit]) for value in values]


def _infer_unit(
    table: Table, values: list[Decimal], interval: Decimal | None, default_unit: str, reference: Sequence[int]
) -> str:
    """Choose the unit in which the `values` are Unix times or, failing that, their `interval` is plausible."""
    first, last = min(values), max(values)
    units = [unit for unit, scale in UNITS.items() if last * scale < MAX_STAMP]
    for unit in units:
        if first * UNITS[unit] >= MIN_UNIX_STAMP and (interval or 0) * UNITS[unit] <= MAX_UNIX_INTERVAL:
            return unit
    if interval is None:
        return default_unit if default_unit in units else units[0]
    plausible = [u for u in units if MIN_PLAUSIBLE_INTERVAL <= interval * UNITS[u] <= MAX_PLAUSIBLE_INTERVAL]
    if len(plausible) == 1:
        return plausible[0]
    if default_unit in plausible:
        return default_unit
    if len(reference) > 1:
        duration = max(reference) - min(reference)
        if matching := [unit for unit in plausible if duration / 30 < (last - first) * UNITS[unit] < duration * 30]:
            return matching[0]
    if "s" in units and interval <= 1:  # frame numbers count as seconds
        return "s"
    raise InputError(
        f"{table.path}: times that are {interval} apart could be in {' or '.join(plausible or units)}: "
        "name the unit in a header line, as in 'timestamp [ms]'"
    )


def _parse_date_time(table: Table, text: str) -> int:
    """`datetime` keeps only microseconds, so the fraction is parsed separately."""
    fraction, offset = re.findall(r"[.,]?(\d*)(.*)", text[19:])[0]
    try:
        time = datetime.strptime(f"{text[:10]} {text[11:19]}{offset or 'Z'}", "%Y-%m-%d %H:%M:%S%z")
    except ValueError as error:
        raise InputError(f"{table.path}: {text!r} is not a time: {error}") from error
    return int(time.astimezone(timezone.utc).timestamp()) * NANOSECONDS + int(fraction.ljust(9, "0")[:9])
