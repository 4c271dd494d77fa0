"""Reads the small text files that users write: YAML, and tables of numbers and file names."""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import NamedTuple, TypeAlias

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from superpoint_ros.errors import InputError

YamlValue: TypeAlias = "dict[str, YamlValue] | list[YamlValue] | str | None"

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
DECIMAL_COMMA_NUMBER = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
DATE_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d([.,]\d+)?(Z|[-+]\d\d:?\d\d)?")
COMMENT = re.compile(r"(^|\s)#(?!N/A|[A-Z/0]+[!?]).*")  # not a spreadsheet's error value, such as #DIV/0!
WHITESPACE = " "  # as a delimiter: any run of spaces and tabs


class Row(NamedTuple):
    """A line of a table."""

    line_number: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """The rows of a text file, and the lines above them, which may hold a title, comments and column names."""

    path: Path
    preamble: list[str]
    rows: list[Row]
    is_whitespace_delimited: bool

    def list_header_candidates(self) -> list[list[str]]:
        """Return the lowercase cells of each preamble line, nearest to the rows first."""
        return [_split_header(line) for line in reversed(self.preamble)]


def read_text(path: Path) -> str:
    """Return the text of `path`. Bytes that are not UTF-8 are kept as in `os.fsdecode`, so file names still open."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_yaml(path: Path) -> YamlValue:
    """Return the first document of `path`. Scalars stay text, since YAML's versions disagree on `5e-4` and `on`."""
    text = re.sub(r"(?m)^%YAML.*", "", read_text(path))  # OpenCV's directive, "%YAML:1.0", is invalid
    text = re.sub(
        "[\udc80-\udcff]", "\ufffd", text.replace("\u00a0", " ")
    )  # the parser rejects surrogates, even in comments
    try:
        return next(filter(None, YAML(typ="base", pure=True).load_all(text)), None)
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error


def read_table(path: Path, file_suffixes: tuple[str, ...] = ()) -> Table:
    """Read a table whose cells are separated by whitespace, commas, semicolons or bars.

    The rows start at the first line that is mostly numbers, or names a file with one of the lowercase `file_suffixes`.
    Blank lines and comments are skipped, quotes and brackets are removed, and decimal commas become points.
    """
    lines = read_text(path).replace("\u00a0", " ").replace("\u2212", "-").splitlines()
    contents = [(number, COMMENT.sub("", line).strip()) for number, line in enumerate(lines, start=1)]
    contents = [(number, line) for number, line in contents if line.strip(',;|"[] \t\x1a')]
    delimiter = _detect_delimiter([line for _, line in contents])
    rows = [Row(number, _split_row(line, delimiter)) for number, line in contents]
    first_index = next((index for index, row in enumerate(rows) if _is_data_row(row.cells, file_suffixes)), len(rows))
    preamble = lines[: rows[first_index].line_number - 1] if first_index < len(rows) else lines
    return Table(path, [line for line in preamble if line.strip()], rows[first_index:], delimiter == WHITESPACE)


def read_rows(path: Path) -> list[Row]:
    """Return the rows of a matrix of numbers in `path`, which may mix delimiters as in "[1, 0; 0, 1]"."""
    return [Row(number, _split_words(cells)) for number, cells in read_table(path).rows]


def check_column_count(table: Table, rows: Sequence[Sequence[str]]) -> None:
    """Raise InputError, naming the line, unless the cells in `rows`, one list per row of `table`, are equally many."""
    counts = [len(cells) for cells in rows]
    usual_count = mode(counts) if counts else 0
    for row, count in zip(table.rows, counts, strict=True):
        if count != usual_count:
            raise InputError(
                f"{table.path}, line {row.line_number}: {count} values, where other rows have {usual_count}"
            )


def _split_words(cells: list[str]) -> list[str]:
    return re.findall(r"[^\s,;\[\]]+", " ".join(cells))


def _detect_delimiter(lines: list[str]) -> str:
    """Choose from the last lines. In a short file they include the title, which has few digits."""
    sample = [line.rstrip(",;") or line for line in lines[-3:] if re.search(r"\d", line)]
    digit_counts = [sum(map(str.isdecimal, line)) for line in sample]
    sample = [line for line, count in zip(sample, digit_counts, strict=True) if 2 * count >= max(digit_counts)]
    for delimiter in ";|,":
        if sample and all(delimiter in re.sub(r'"[^"]*"', "", line) for line in sample):
            if delimiter == "," and all(_has_decimal_commas(line) for line in sample):
                break
            return delimiter
    return WHITESPACE


def _has_decimal_commas(line: str) -> bool:
    """Distinguish "0,5 1,5", and a lone "0,5", from "0.5, 1.5" and "0.5,name.png"."""
    return all(DECIMAL_COMMA_NUMBER.fullmatch(word) for word in line.split() if "," in word)


def _split_row(line: str, delimiter: str) -> list[str]:
    line = line.strip("[] ")
    if delimiter == WHITESPACE and '"' not in line:
        cells = line.rstrip(",;").split()
    else:
        cells = next(csv.reader([line.replace("\t", " ")], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip(" []'") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return [cell.replace(",", ".") if DECIMAL_COMMA_NUMBER.fullmatch(cell) else cell for cell in cells]


def _is_data_row(cells: list[str], file_suffixes: tuple[str, ...]) -> bool:
    if DATE_TIME.search(" ".join(cells[:2])) and cells[0][:1].isdecimal():
        return True
    words = _split_words(cells)
    has_file_name = any(word.lower().endswith(file_suffixes) for word in words)
    return has_file_name or 2 * sum(bool(NUMBER.fullmatch(word)) for word in words) > len(words)


def _split_header(line: str) -> list[str]:
    """Split a line such as "# Format: t [s] tx ty (comment)" or "time,"p x [m]"", keeping each unit with its name."""
    line = re.sub(r"^[#%/\s]*(\w[\w ]*:\s)?", "", line.lower().strip())
    line = re.sub(r"\s+(?=[\[(])", "", re.sub(r"\s[\[(][^\])]{16,}[\])]?", "", line))
    delimiter = next((delimiter for delimiter in ";|,\t" if delimiter in line), WHITESPACE)
    cells = [cell.strip(' #"') for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells
