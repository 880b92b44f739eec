"""Infer the delimiter and the header row of a delimited file."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile

from gatelab.samples.readers.cells import MISSING_VALUES
from gatelab.samples.readers.data_file import DataFile
from gatelab.samples.readers.limits import MAX_ROW_BYTES
from gatelab.samples.readers.roles import DEFAULT_NAMES
from gatelab.samples.readers.sheet import validate_names
from gatelab.samples.table import normalize_name
from gatelab.utils.errors import InputError

DELIMITERS = "\t;|,"  # The comma is last so that it loses ties, because it may be a decimal separator.
HEAD_ROW_COUNT = 64
NUMERAL_PATTERN = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?|nan")
ROLE_NAMES = frozenset(chain(*DEFAULT_NAMES.values()))


@dataclass(frozen=True)
class Row:
    """A parsed row. `number` and `last_line` are 1-based, and differ once a quoted cell spans lines."""

    cells: list[str]
    number: int
    last_line: int

    @property
    def filled(self) -> set[int]:
        """The indices of the non-empty cells."""
        return {index for index, cell in enumerate(self.cells) if cell}

    @property
    def is_comment(self) -> bool:
        """Whether the row starts with "# ", as the header of `np.savetxt` does."""
        return self.cells[0].startswith("# ")


@dataclass(frozen=True)
class Layout:
    """The structure of a delimited file.

    Attributes:
        delimiter: The character between cells.
        width: The number of cells per row.
        names: Column names by cell index. A trailing delimiter adds a cell without a name.
        header: The last row before the data: the header, a comment, or row 0.
        notes: What was skipped or assumed.
    """

    delimiter: str
    width: int
    names: dict[int, str]
    header: Row
    notes: tuple[str, ...]


def infer_layout(file: DataFile) -> Layout:
    """Infer the layout from the first rows.

    Raises:
        InputError: If the file is empty, or its header is ambiguous or incomplete.
    """
    heads = {delimiter: _read_head(file, delimiter) for delimiter in file.options.delimiter or DELIMITERS}
    scores = {delimiter: _count_consistent_rows(rows) for delimiter, rows in heads.items()}
    delimiter = max(scores, key=scores.__getitem__) if any(scores.values()) else list(heads)[-1]
    rows = heads[delimiter]
    if not rows:
        raise InputError(f"{file} is empty.")
    width = _get_modal_width(rows)
    comments = list(takewhile(lambda row: row.is_comment, rows))
    if 0 < len(comments) < len(rows):
        width = _get_modal_width(rows[len(comments) :])
    used = set().union(*(row.filled for row in rows if len(row.cells) == width))
    is_inferred = file.options.header is None
    header = _infer_header(rows, width, used, file) if is_inferred else _get_requested_header(rows, file)
    if header is None:
        note = f"{file.path.name} has no header, so columns are matched by position. If it has, set header=1."
        names = {index: str(index) for index in range(max(used) + 1)}
        return Layout(
            delimiter, width, names, comments[-1] if comments else Row([], 0, 0), (note,) * is_inferred
        )
    if unnamed := used - header.filled - {0}:
        raise InputError(
            f"{file}, row {header.number}: column {min(unnamed) + 1} has no name. "
            "Name it, or select the row of the column names with header=."
        )
    indices = sorted(used | header.filled)
    names = dict(zip(indices, validate_names((header.cells[i] for i in indices), str(file)), strict=True))
    note = f"{file.path.name}: the rows above the header in row {header.number} were skipped."
    notes = (note,) * (header.number > rows[0].number)
    below = [row for row in rows if row.number > header.number and len(row.cells) == width]
    if len(below) > 2 and below[0].number == header.number + 1 and _is_unit_row(below[0], below[1:]):
        header, notes = (
            below[0],
            (*notes, f"{file.path.name}: row {below[0].number} holds units and was skipped."),
        )
    return Layout(delimiter, max(width, indices[-1] + 1), names, header, notes)


def has_numeric_rows(lines: list[str], separator_pattern: str) -> bool:
    """Return whether, below any comments and a header, `lines` are rows of one width and mostly numbers."""
    rows = [re.split(separator_pattern, line.strip()) for line in lines if not line.startswith("#")]
    if len(set(map(len, rows))) != 1:
        return False
    cells = list(chain(*(rows[1:] or rows)))
    words = [cell for cell in cells if not _is_numeral(cell)]
    if len(rows[0]) == 1:  # Lines of integers may as well be texts, such as codes.
        return not words and all("." in cell and "," not in cell for cell in cells)
    return 2 * len(words) < len(cells) and not re.search(f"[{DELIMITERS}]", "".join(words))


def _read_head(file: DataFile, delimiter: str) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    with file.open_text(newline="") as stream:
        reader = csv.reader(stream, delimiter=delimiter)
        rows = (Row(list(map(str.strip, row)), n, reader.line_num) for n, row in enumerate(reader, 1))
        head = list(islice((row for row in rows if row.filled), HEAD_ROW_COUNT + (file.options.header or 0)))
    if head and "\0" in "".join(head[0].cells):
        raise UnicodeError("NUL characters")
    return head


def _get_modal_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _count_consistent_rows(rows: list[Row]) -> int:
    """Count the rows with the most common number of cells, if that number is at least two."""
    width = _get_modal_width(rows)
    return sum(len(row.cells) == width for row in rows) if width > 1 else 0


def _get_requested_header(rows: list[Row], file: DataFile) -> Row | None:
    header = next((row for row in rows if row.number == file.options.header), None)
    if file.options.header and not header:
        raise InputError(f"header={file.options.header}, but that row of {file} is empty.")
    return header


def _infer_header(rows: list[Row], width: int, used: set[int], file: DataFile) -> Row | None:
    """Return the first row that spans the table, which a title does not; or None if that row is data."""

    def spans_table(row: Row) -> bool:
        if len(used) == 1:
            return normalize_name("".join(row.cells)) == "text"
        return used - {0} <= row.filled or (len(row.cells) == width and 2 * len(row.filled) > len(used))

    comments = list(takewhile(lambda row: row.is_comment, rows))
    body = rows[len(comments) :]
    first = next(filter(spans_table, body), body[0] if body else rows[0])
    if comments and len(comments[-1].cells) == width > 1 and _follows_header_comment(first):
        name, *others = comments[-1].cells
        return replace(comments[-1], cells=[name.removeprefix("#").strip(), *others])
    if _is_header(first):
        return first
    if all(map(_is_numeral, filter(None, first.cells))) and first is body[0]:
        return None
    raise InputError(
        f"{file}, row {first.number} could be column names or data. Set header={first.number} if it is "
        "the header, or header=0 if there is none."
    )


def _is_unit_row(row: Row, data: list[Row]) -> bool:
    """Return whether `row` is a row of units: words above the numbers in `data`, and nothing elsewhere."""
    if {row.cells[index] for index in row.filled} == {"-"}:  # Every column is dimensionless.
        return True
    words = {index for index in row.filled if row.cells[index].lower() not in MISSING_VALUES}
    numeric = {index for index in words if all(_is_numeral(other.cells[index] or "0") for other in data)}
    # A digit after a letter, as in m2, is part of a unit.
    has_number = any(re.search(r"(?<![a-zA-Z^])[0-9]|inf", row.cells[index]) for index in words)
    return bool(words) and words == numeric and not has_number and all(other.filled & words for other in data)


def _follows_header_comment(row: Row) -> bool:
    """Return whether `row` is data, so that a comment above it, such as "# x,y", is the header."""
    return any(map(_is_numeral, row.cells)) or not ROLE_NAMES & set(map(normalize_name, row.cells))


def _is_header(row: Row) -> bool:
    cells = list(filter(None, row.cells))
    numerals = list(filter(_is_numeral, cells))
    is_range = len(numerals) > 1 and numerals == list(map(str, range(len(numerals))))  # pandas' default names
    return is_range or bool(ROLE_NAMES & set(map(normalize_name, cells))) or 2 * len(numerals) < len(cells)


def _is_numeral(cell: str) -> bool:
    return bool(NUMERAL_PATTERN.fullmatch(cell))
