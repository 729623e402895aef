"""Reads a tool's result as records, and writes some of them back in the shape that they had.

A record is the short values of one JSON object, or a few items of a list of such values. Free text is never part of
one: it could hold an instruction, which must not move from a tool's message into the user's role.
"""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import orjson

from ctxcli.core import lazy
from ctxcli.core.markers import CUT, MASKED
from ctxcli.engine.notes.machine_output import identifiers
from ctxcli.engine.notes.sentences import GAP

Path = tuple[str | int, ...]

_MOST_RECORDS, _MOST_IDENTIFIERS, _DEEPEST = 200, 48, 12  # read from one result
_VALUES_PER_RECORD = 12
_WIDE = 4  # fields; of a wider record, those that say what it is can be quoted without its details
_NAMES_SOMETHING = lazy.pattern(r"(?!.*\d:\d\d).*[^a-z_ -]")
_SHORT_VALUE = lazy.pattern(
    r"[!-~]{0,200}|(?=.{1,40}$)[!-~\u00c0-\u058f]+(?: [!-~\u00c0-\u058f]+){0,2}|[^，。！？]{1,12}"
    r"|(?=.{1,60}$)(?=.*\d)(?:[^\sa-z，。！？][^\s，。！？]{0,24}(?: |$)){1,7}"  # such as an address
)
_FIELD_LINE = lazy.pattern(r"[-*\s]{0,4}([^\W\d][\w -]{0,30})(?:: |：| ?= ?)(.+)")
_LONGEST_ARGUMENT = 300


@dataclass(frozen=True, slots=True)
class Record:
    path: Path  # of the object or list
    fields: tuple[tuple[str | int, Any], ...]
    parent: int | None = None  # the record that says what this one is about


def read_result(text: str) -> Any:
    """A result as a JSON value: itself, its `key: value` lines, or else the identifiers in it."""
    text = text.strip()
    if text.startswith(MASKED):
        text = text.partition("; ")[2].removesuffix("]") + f"\n{GAP}"
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    lines = [line.strip() for line in text.split("\n", _MOST_RECORDS) if line.strip()]
    fields = [found.groups() for line in lines if (found := _FIELD_LINE.fullmatch(line))]
    if len(fields) == len(lines) and 2 * sum(is_short_value(value) for _, value in fields) > len(lines):
        rows: list[dict[str, str]] = [{}]
        for key, value in fields:
            if key in rows[-1]:
                rows.append({})
            rows[-1][key] = value
        return rows if len(rows) > 1 else rows[0]
    return text if is_short_value(text) else [GAP, *identifiers(text, _MOST_IDENTIFIERS), GAP]


def read_quoted(text: str) -> Any:
    """The value that `write_records` wrote, with its marks as values that cannot be quoted."""
    try:
        return orjson.loads(text.replace(GAP, f'"{GAP}"').replace(f'"{GAP}"}}', f'"{GAP}":0}}'))
    except orjson.JSONDecodeError:
        return None


def is_short_value(value: object) -> bool:
    if not isinstance(value, str):
        return not isinstance(value, dict | list) or not value
    return len(value) <= 200 and _is_plain(value) and bool(_SHORT_VALUE.fullmatch(value))


def _is_plain(text: str) -> bool:
    return text.isprintable() and GAP not in text and CUT not in text


def records_of(document: Any) -> list[Record]:
    if not isinstance(document, dict | list) or not document:
        return [Record((), (("", document),))] if document not in ("", None) and is_short_value(document) else []
    records: list[Record] = []
    _collect(document, (), None, records)
    return records[:_MOST_RECORDS]


def _collect(node: Any, path: Path, parent: int | None, records: list[Record]) -> None:
    children = [(key, child) for key, child in islice(_children(node), 10 * _MOST_RECORDS) if is_short_value(key)]
    short = [(key, child) for key, child in children if is_short_value(child)]
    if isinstance(node, list):
        chunks = range(0, len(short), _VALUES_PER_RECORD)
        records += [Record(path, tuple(short[at : at + _VALUES_PER_RECORD]), parent) for at in chunks]
    elif short:
        first = len(records)
        names = [field for field in short if isinstance(field[1], str) and _NAMES_SOMETHING.match(field[1])]
        if len(short) > _WIDE and names and (details := [field for field in short if field not in names]):
            records += [Record(path, tuple(names), parent), Record(path, tuple(details), first)]
        else:
            records.append(Record(path, tuple(short), parent))
        parent = first if any(isinstance(key, int) for key in path) else parent
    for key, child in children:
        if isinstance(child, dict | list) and child and len(path) < _DEEPEST and len(records) < _MOST_RECORDS:
            _collect(child, (*path, key), parent, records)


def _children(node: Any) -> Iterator[tuple[str | int, Any]]:
    return iter(node.items()) if isinstance(node, dict) else enumerate(node)


def write_records(document: Any, records: Collection[Record]) -> str:
    """The document as JSON with only these records, and a mark in each list or object that is not whole."""
    if not isinstance(document, dict | list) or not document:
        return dump(document)
    values = {(*record.path, key) for record in records for key, _ in record.fields}
    return _write(document, (), values, {path[:depth] for path in values for depth in range(len(path))})


def _write(node: Any, path: Path, values: set[Path], containers: set[Path]) -> str:
    parts: list[str] = []
    for key, child in _children(node):
        here = (*path, key)
        if here in values or here in containers:
            text = dump(child) if here in values else _write(child, here, values, containers)
            parts.append(f"{dump(key)}:{text}" if isinstance(node, dict) else text)
        elif isinstance(node, list) and parts[-1:] != [GAP]:
            parts.append(GAP)
    if isinstance(node, list):
        return f"[{','.join(parts)}]"
    return "{" + ",".join(parts if len(parts) == len(node) else [*parts, GAP]) + "}"


def write_call(name: str, arguments: str) -> str:
    """A call on one line, with those of its arguments that are short."""
    try:
        given = orjson.loads(arguments or "{}")
    except orjson.JSONDecodeError:
        given = arguments
    shown = []
    for key, value in given.items() if isinstance(given, dict) else [("", given)]:
        text = f"{key}={dump(value)}" if key else dump(value)
        if len(text) <= _LONGEST_ARGUMENT and _is_plain(text) and not isinstance(value, dict):
            shown.append(text)
    whole = len(shown) == (len(given) if isinstance(given, dict) else 1) <= _VALUES_PER_RECORD
    return f"{''.join(name.split())[:80]}({','.join(shown if whole else [*shown[:_VALUES_PER_RECORD], GAP])})"


def dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
