"""The cells below the header, less what is no data: units, comments, empty rows and footnotes."""

import re
from dataclasses import dataclass

from fracdsl.diagnostics import Place, bad_input
from fracdsl.studies.data.header import Header
from fracdsl.studies.data.numbers import Column, is_missing, is_number
from fracdsl.studies.data.sheets import Cell, Row
from fracdsl.studies.data.times import resembles_time


@dataclass(frozen=True)
class Body:
    time: Column
    wanted: list[Column]
    other_times: list[Column]
    preamble: list[str]  # the lines above the header


def read_body(header: Header) -> Body:
    sheet, indices = header.sheet, [header.time, *header.wanted, *header.other_times]
    numbers, preamble = list[int](), list[str]()
    columns = [Column(sheet.file, header.names[k], numbers, []) for k in indices]
    end = 0  # of the rows that hold a time or a value; footnotes may follow
    for row in sheet.rows():
        if row.number < header.number:
            preamble.append(f"{sheet.separator} ".join(map(str, row.cells)).lstrip("# "))
        if row.number <= header.number or _is_comment(row):
            continue
        cells = [row.cells[k] if k < len(row.cells) else "" for k in indices]
        time, values = cells[0], cells[1 : 1 + len(header.wanted)]
        empty = all(map(is_missing, values))
        if (empty and is_missing(time)) or (not numbers and _is_units(time, values)):
            continue
        if sheet.separator and not empty:
            _check_width(header, row)
        numbers.append(row.number)
        for column, cell in zip(columns, cells, strict=True):
            column.cells.append(cell)
        if not empty or resembles_time(time):
            end = len(numbers)
    del numbers[end:]
    for column in columns:
        del column.cells[end:]
    split = 1 + len(header.wanted)
    return Body(columns[0], columns[1:split], columns[split:], preamble)


def _is_comment(row: Row) -> bool:
    first = row.cells[0] if row.cells else ""
    return isinstance(first, str) and first.startswith("#") and bool(re.match(r"#+\s|#+[a-z]", first))


def _is_units(time: Cell, values: list[Cell]) -> bool:
    return not resembles_time(time) and not any(map(is_number, values))


def _check_width(header: Header, row: Row) -> None:
    """A separator too many or too few moves numbers to another column."""
    width, named = len(row.cells), len(header.names)
    spaced = header.sheet.separator == " "
    if width == named or (width < named and not spaced):
        return
    surplus = row.cells[max(header.time, *header.wanted) + 1 :]
    if width > named and not (any(row.cells[named:]) and any(map(is_number, surplus))):
        return
    hint = "name every column in the header, and write NA for a missing value"
    if header.sheet.separator == ",":
        hint = 'name every column in the header, and put a number that holds a comma in quotes: "1,5"'
    message = f"row {row.number} has {width} cells, but the header has {named}"
    raise bad_input("bad-table", message, hint, Place(header.sheet.file, row.number))
