"""Memory in a SQLite file. It uses a rollback journal: a write-ahead log would keep erased text around."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ctxcli.core.errors import CtxError, Status
from ctxcli.memory.store import Change

_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"ctxm")
_SCHEMA = (
    "CREATE TABLE memory (user TEXT PRIMARY KEY, document BLOB NOT NULL, expires REAL NOT NULL)",
    "CREATE INDEX memory_by_expiry ON memory (expires)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
)
_LOCK_SECONDS = 30


@dataclass(frozen=True)
class Sqlite:
    path: Path

    @property
    def place(self) -> str:
        return str(self.path)

    def read(self, key: str) -> bytes | None:
        if not os.path.lexists(self.path):
            return None
        with self._transaction("DEFERRED") as database:
            return _document(database, key) if self._has_schema(database) else None

    def update(self, key: str, change: Change, now: float) -> None:
        self._create()
        with self._transaction("IMMEDIATE") as database:
            if not self._has_schema(database):
                for statement in _SCHEMA:
                    database.execute(statement)
            if changed := change(_document(database, key)):
                database.execute("INSERT OR REPLACE INTO memory VALUES (?, ?, ?)", (key, *changed))
            database.execute("DELETE FROM memory WHERE expires <= ?", (now,))

    def delete(self, key: str) -> None:
        if not os.path.lexists(self.path):
            return
        with self._transaction("IMMEDIATE") as database:
            if self._has_schema(database):
                database.execute("DELETE FROM memory WHERE user = ?", (key,))

    def _create(self) -> None:
        """SQLite itself would let everyone read a new file. Its journal takes the file's permissions."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
            if self.path.is_file() and not self.path.stat().st_size:  # made beforehand, by touch or the like
                with suppress(PermissionError):  # its owner has chosen to share it
                    self.path.chmod(0o600)
        except OSError as error:
            raise self._failure(f"cannot create the memory store: {error.strerror}") from error

    @contextmanager
    def _transaction(self, lock: str) -> Iterator[sqlite3.Connection]:
        # Even a reader opens it for writing where it may, since it has to roll back what a killed writer left.
        address = f"{self.path.as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(address, timeout=_LOCK_SECONDS, isolation_level=None, uri=True)) as database:
                database.execute("PRAGMA secure_delete = ON")
                database.execute(f"BEGIN {lock}")
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise self._failure(f"cannot use the memory store: {error}") from error

    def _has_schema(self, database: sqlite3.Connection) -> bool:
        """False for an empty database. Somebody else's, or another version's, is refused."""
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            return False
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise self._failure("this database is not a ctx memory store", "Name a new file with --memory.")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) != _VERSION:
            raise self._failure(f"its version is {version}, and this ctx reads version {_VERSION}", "Upgrade ctx.")
        return True

    def _failure(self, cause: str, hint: str = "Check the path given to --memory.") -> CtxError:
        return CtxError(cause, self.place, hint, Status.SERVICE_FAILED)


def _document(database: sqlite3.Connection, key: str) -> bytes | None:
    row = database.execute("SELECT document FROM memory WHERE user = ?", (key,)).fetchone()
    return row[0] if row else None
