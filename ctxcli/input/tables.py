"""Reads CSV, TSV, Excel and JSON tables as rows of JSON, and groups rows or message lines by their conversation."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, time
from itertools import chain, islice
from typing import Any, BinaryIO

from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import dumps
from ctxcli.core.transcript import Json
from ctxcli.formats.apps.litellm import is_spend_log
from ctxcli.formats.columns import TableNames, cell_text, holds_messages
from ctxcli.formats.registry import kind_of_value
from ctxcli.formats.tables import Table
from ctxcli.formats.unsupported import refusal
from ctxcli.input.json_values import MAX_RECORD, RawValue, parsed_or_none
from ctxcli.input.source import CHUNK, NotALog
from ctxcli.input.spill import grouped

MAX_WORKBOOK = 200 << 20  # bytes, unzipped
MAX_CELLS = 20_000_000  # from A1 to a sheet's last row and column, all of which the reader holds in memory

_SEPARATORS = ",\t;|"
_TITLE_ROWS = 30  # looked through for the header
_ROWS_SAMPLED = 300  # to tell a table's columns and order
_MESSAGE_BODIES = ("content", "parts", "tool_calls", "function_call")
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d+)"[^>/]*>')
TOO_MANY_CELLS = "the row has more cells than the header"
_SAVE_AS_CSV = "Save it as CSV, which can be of any size."

NumberedCells = tuple[int, Sequence[Any]]  # a line number, and the cells that start there


def first_rows(values: Iterator[RawValue], name: str, are_messages: bool) -> tuple[list[Json], Iterator[RawValue]]:
    """The first rows, parsed, by which to tell the table's columns; and all the values again."""
    sample, size = list[RawValue](), 0
    while len(sample) < _ROWS_SAMPLED and size < 4 * CHUNK and (raw := next(values, None)):
        sample.append(raw)
        size += len(raw.data)
    if not sample:
        raise NotALog("it has no rows below its header", name)
    rows = [row for raw in sample if isinstance(row := parsed_or_none(raw.data), dict)]
    if not (rows or are_messages):
        raise CtxError(TOO_MANY_CELLS, f"{name}:{sample[0].line}")
    return rows, chain(sample, values)


def conversations(table: Table, values: Iterator[RawValue], name: str) -> Iterator[tuple[str, list[RawValue], Table]]:
    """Each conversation's id and rows, however they are interleaved, with the table as all its rows show it."""
    date_orders: set[bool | None] = set()
    # Most logs have no use for a look at each line. Both of the keys that any log can have end in the same way.
    parses_all = not table.is_log or "conversation" in table.columns
    # A question with its answer and no conversation's id is a conversation by itself.
    can_stand_alone = table.columns.get("conversation") and table.columns.get("answer")

    def key_of(raw: RawValue) -> str:
        row = parsed_or_none(raw.data) if parses_all or b'ion_id"' in raw.data else None
        if not isinstance(row, dict):
            return f"{raw.array} "
        date_orders.add(table.shows_day_first(row))
        return f"{raw.array} {table.conversation(row) or (f'{name}:{raw.line}' if can_stand_alone else '')}"

    for key, rows in grouped(((key_of(raw), raw) for raw in values), last_first=table.newest_first):
        array, _, id = key.partition(" ")
        shown = date_orders - {None}
        dated = replace(table, day_first=shown.pop()) if len(shown) == 1 else table
        yield id or (name if int(array) < 2 else f"{name}#{array}"), rows, dated


def is_row(value: Any, names: TableNames) -> bool:
    """Whether this is a row of a table, as opposed to a message, a record or an event in a format of its own."""
    if not isinstance(value, dict):
        return False
    given = {field for field, column in names.columns.items() if column != field and column in value}
    if is_spend_log(value) or given & {"role", "content", "question", "answer"}:
        return True
    known = names.known_in(value)
    # A `role` with its words under another name is a faulty message, unless other columns show that this is a table.
    is_message = "role" in value and (not value.keys().isdisjoint(_MESSAGE_BODIES) or known <= {"role", "content"})
    is_own_format = is_message or ("role" not in value and kind_of_value(value))
    return not is_own_format and holds_messages(known) and not refusal([value], "")


def wrapped_rows(value: Any, names: TableNames) -> list[Any]:
    """The rows in an object such as {"data": [...]}, which APIs and database tools put around them."""
    lists = [held for held in value.values() if held and isinstance(held, list)] if isinstance(value, dict) else []
    are_rows = len(lists) == 1 and (is_row(lists[0][0], names) or kind_of_value(lists[0][0]) == "message")
    return lists[0] if are_rows and "conversation" in names.known_in(lists[0][0]) else []


def unwrapped(values: Iterator[RawValue], names: TableNames) -> Iterator[RawValue]:
    for raw in values:
        rows = wrapped_rows(parsed_or_none(raw.data), names)
        yield from (RawValue(dumps(row), raw.line) for row in rows) if rows else [raw]


def csv_rows(stream: BinaryIO, head: bytes, name: str, names: TableNames, is_surely: bool) -> Iterator[RawValue] | None:
    """The rows of a file that starts with `head`. None if it has no known header, unless it `is_surely` CSV."""
    csv.field_size_limit(MAX_RECORD)
    text = head.decode(errors="replace")

    def likeness(separator: str) -> tuple[bool, int, int]:
        with suppress(csv.Error):
            rows = islice(csv.reader(io.StringIO(text, None), delimiter=separator), _TITLE_ROWS)
            return max((_likeness(cells, names) for cells in rows), default=(False, 0, 0))
        return False, 0, 0

    separator = max(_SEPARATORS, key=likeness)
    _, known, filled = likeness(separator)
    if filled < 2 or (known < 2 and not is_surely):
        return None
    return _named(_csv_cells(stream, separator, name), names)


def _csv_cells(stream: BinaryIO, separator: str, name: str) -> Iterator[NumberedCells]:
    text = io.TextIOWrapper(stream, "utf-8")
    lines = iter(lambda: text.readline(MAX_RECORD + 1), "")
    reader, line = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=separator != "\t"), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        hint = "A cell with a quotation mark must be in quotation marks, with its own one doubled."
        raise CtxError(f"not valid CSV: {error}", f"{name}:{line}", hint) from None


def workbook_rows(stream: BinaryIO, name: str, names: TableNames) -> list[tuple[str, Iterator[RawValue]]]:
    """The name and the rows of each sheet that has any."""
    from python_calamine import CalamineError, CalamineWorkbook

    data = stream.read(MAX_WORKBOOK + 1)
    _check_size(data, name)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [sheet for title in book.sheet_names if (sheet := book.get_sheet_by_name(title)).height]
    except CalamineError as error:
        raise CtxError(f"cannot read it as a workbook: {error}", name, _SAVE_AS_CSV) from None
    return [
        (f"{name}[{sheet.name}]" if len(sheets) > 1 else name, _named(enumerate(sheet.iter_rows(), 1), names))
        for sheet in sheets
    ]


def _check_size(data: bytes, name: str) -> None:
    import zipfile
    import zlib

    too_large = CtxError(f"the workbook is larger than {MAX_WORKBOOK >> 20} MB unzipped, the limit", name, _SAVE_AS_CSV)
    if len(data) > MAX_WORKBOOK:
        raise too_large
    if not data.startswith(b"PK"):  # Excel's older format has 17 million cells at most
        return
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise CtxError("it is a zip file, but not an .xlsx workbook", name, "Unzip it, or save it as CSV.")
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK:
                raise too_large
            for part in archive.namelist():
                if (cells := _cells_spanned(archive.read(part))) > MAX_CELLS:
                    cause = f"a sheet spans {cells:,} cells, and the limit is {MAX_CELLS:,}"
                    raise CtxError(cause, name, f"Delete any stray cell far from the table. {_SAVE_AS_CSV}")
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise CtxError(f"cannot read it as a workbook: {error}", name, _SAVE_AS_CSV) from None


def _cells_spanned(sheet: bytes) -> int:
    height, columns = 0, {b"A"}
    for cell in _FILLED_CELL.finditer(sheet):
        height = max(height, int(cell[2][:9]))
        columns.add(cell[1])
    last = max(columns, key=lambda letters: (len(letters), letters))
    return height * sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(last)))


def _likeness(cells: Sequence[Any], names: TableNames) -> tuple[bool, int, int]:
    """How much a row is like a header: whether it has all that is needed, its known names, and its filled cells."""
    filled = [text for cell in cells if (text := cell_text(cell).strip())]
    known = names.known_in(filled)
    return holds_messages(known) or is_spend_log(filled), len(known), len(filled)


def _named(rows: Iterator[NumberedCells], names: TableNames) -> Iterator[RawValue]:
    """The rows below the header. One with more cells than the header stays a list, to be reported in its turn."""
    first = list(islice(rows, _TITLE_ROWS))
    at = max(range(len(first)), key=lambda index: _header_rank(first[index][1], names))
    titles = first[at][1]
    header = _unique(cell_text(cell).strip() for cell in titles)
    for line, cells in chain(first[at + 1 :], rows):
        if cells == titles or not any(cell_text(cell).strip() for cell in cells):
            continue
        values = [*map(_as_text, cells), *[""] * (len(header) - len(cells))]
        row = values if any(values[len(header) :]) else dict(zip(header, values, strict=False))
        yield RawValue(dumps(row), line)


def _header_rank(cells: Sequence[Any], names: TableNames) -> tuple[bool, int, int]:
    """The first row with all that is needed is the header. Failing that, it is the first of the fullest rows."""
    is_enough, known, filled = _likeness(cells, names)
    return is_enough, known * is_enough, filled * (not is_enough)


def _as_text(cell: Any) -> str:
    return cell.isoformat() if isinstance(cell, date | time) else cell_text(cell)


def _unique(titles: Iterable[str]) -> list[str]:
    seen, unique = Counter[str](), []
    for title in titles:
        seen[title] += 1
        unique.append(f"{title} ({seen[title]})" if seen[title] > 1 else title)
    return unique
