"""Groups that are complete only at the end of the input, kept on disk once they outgrow a fixed amount of memory."""

import marshal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from ctxcli.core.errors import CtxError
from ctxcli.input.json_values import RawValue

if TYPE_CHECKING:
    from sqlite3 import Connection

IN_MEMORY = 24 << 20
_PER_VALUE = 200  # bytes that Python adds to each


@contextmanager
def scratch_database() -> Iterator["Connection"]:
    """SQLite makes a nameless database a private file that it deletes, even if the process is killed."""
    import sqlite3

    try:
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.execute("PRAGMA journal_mode = OFF")
            yield database
    except sqlite3.OperationalError as error:
        hint = "Set TMPDIR to a folder with as much room as the input."
        raise CtxError(f"cannot write a temporary file: {error}", hint=hint) from error


def grouped(keyed: Iterator[tuple[str, RawValue]], last_first: bool = False) -> Iterator[tuple[str, list[RawValue]]]:
    """Each key with its values. The keys are in order of appearance from the start, or else from the end."""
    groups, more = _fill(keyed, last_first)
    if not more:
        yield from reversed(groups.items()) if last_first else groups.items()
        return
    if_known, direction = ("REPLACE", "DESC") if last_first else ("IGNORE", "ASC")
    with scratch_database() as database:
        database.execute("CREATE TABLE keys (key TEXT UNIQUE)")
        database.execute("CREATE TABLE runs (key TEXT, run BLOB)")
        database.execute("CREATE INDEX by_key ON runs (key)")
        while groups:
            database.executemany(f"INSERT OR {if_known} INTO keys VALUES (?)", ((key,) for key in groups))
            runs = ((key, marshal.dumps([tuple(raw) for raw in run])) for key, run in groups.items())
            database.executemany("INSERT INTO runs VALUES (?, ?)", runs)
            groups.clear()
            groups, _ = _fill(keyed, last_first)
        order = f"keys.rowid {direction}, runs.rowid"
        rows = database.execute(f"SELECT key, run FROM keys CROSS JOIN runs USING (key) ORDER BY {order}")
        for key, found in groupby(rows, itemgetter(0)):
            yield key, [RawValue(*fields) for _, run in found for fields in marshal.loads(run)]


def _fill(keyed: Iterator[tuple[str, RawValue]], by_last: bool) -> tuple[dict[str, list[RawValue]], bool]:
    groups: dict[str, list[RawValue]] = {}
    held = 0
    for key, raw in keyed:
        if by_last and key in groups:
            groups[key] = groups.pop(key)
        groups.setdefault(key, []).append(raw)
        held += len(raw.data) + _PER_VALUE
        if held > IN_MEMORY:
            return groups, True
    return groups, False
