"""Loads, saves and erases one user's memory, whichever database holds it."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Protocol

from ctxcli.core.config import FACT_DAYS, SUMMARY_DAYS
from ctxcli.core.errors import CtxError, Status
from ctxcli.engine.settings import Memory
from ctxcli.memory.record import Record, decode, encode, recall
from ctxcli.redaction import checked_patterns

_MOST_DAYS = 36_500
# HOST:PORT, a URL short of a slash, or one of SQLite's special names.
_NOT_A_FILE = re.compile(r"(?:[^/]*@)?(?:[\w.-]*|\[[\w:]+\]):\d+(?:/\d*)?$|(?:rediss?|sqlite|file):|:memory:$", re.I)

# From the stored document to a new one and the time it expires, or to None if it should stay as it is.
Change = Callable[[bytes | None], tuple[bytes, float] | None]


class Backend(Protocol):
    """A database with one document per key. It holds no connection, so threads can share it and it can be pickled."""

    @property
    def place(self) -> str:
        """Where it is, without any password."""

    def read(self, key: str) -> bytes | None: ...

    def update(self, key: str, change: Change, now: float) -> None:
        """Apply `change` atomically, whoever else is writing. It may be called more than once."""

    def delete(self, key: str) -> None: ...


@dataclass
class Outage:
    """A store that was slow to fail is left alone for a while, so that not every turn waits for it."""

    until: float = 0.0
    cause: str = ""


@dataclass(frozen=True)
class Store:
    """Any number of threads and processes may use one at once."""

    backend: Backend
    summary_days: float = SUMMARY_DAYS
    fact_days: float = FACT_DAYS
    read_only: bool = False  # saving then does nothing, so that replay can run the pipeline that trim runs
    redact: tuple[str, ...] = ()  # the user's own patterns of what must not be stored
    optional: bool = False  # a trim goes on without the store when it fails
    one_user: bool = False  # it serves one person, whichever user a request names
    clock: Callable[[], float] = time.time
    outage: Outage = field(default_factory=Outage, compare=False)

    def __post_init__(self) -> None:
        if not all(0 <= days <= _MOST_DAYS for days in (self.summary_days, self.fact_days)):
            raise CtxError(f"--summary-days and --fact-days must be between 0 and {_MOST_DAYS:,}")

    def read(self, user: str) -> Record:
        """The user's record, without what has expired."""
        return self._decode(self.backend.read(_key(user))).live(self.clock())

    def load(self, user: str) -> Memory:
        """What a new conversation of this user's would be told."""
        return recall(self.read(user))

    def update(self, user: str, revise: Callable[[Record, float], Record]) -> None:
        """Replace the user's record with `revise(record, now)`, which is called again if another writer came first.

        The work is done before the store is locked, and a record that has not changed is not written.
        """

        def revised(stored: bytes | None) -> tuple[bytes, float] | None:
            now = self.clock()
            new = revise(self._decode(stored).live(now), now)
            document = encode(new)
            return None if document == (stored or encode(Record())) else (document, new.expires)

        key = _key(user)
        first = self.backend.read(key)
        if (change := revised(first)) and not self.read_only:
            self.backend.update(key, lambda stored: change if stored == first else revised(stored), self.clock())

    def forget(self, user: str) -> None:
        if self.read_only:
            raise CtxError("the store was opened read-only", self.backend.place)
        self.backend.delete(_key(user))

    def _decode(self, stored: bytes | None) -> Record:
        try:
            return decode(stored, self.redact)
        except ValueError as error:
            hint = "Upgrade ctx, or erase it with: ctx memory forget"
            cause = f"cannot read this user's memory: {error}"
            raise CtxError(cause, self.backend.place, hint, Status.SERVICE_FAILED) from error


def open_store(
    place: str | Path,
    summary_days: float = SUMMARY_DAYS,
    fact_days: float = FACT_DAYS,
    read_only: bool = False,
    redact: Sequence[str] = (),
    optional: bool = False,
) -> Store:
    """`place` is a SQLite file, which the first save creates, or a Redis URL."""
    return Store(_backend(str(place)), summary_days, fact_days, read_only, checked_patterns(redact), optional)


def _backend(place: str) -> Backend:
    scheme, is_url, rest = place.partition("://")
    if not is_url:
        from ctxcli.memory.sqlite import Sqlite

        return Sqlite(_file(place))
    if (scheme := scheme.strip().lower()) in ("redis", "rediss"):
        from ctxcli.memory.redis import Redis

        return Redis(f"{scheme}://{rest.strip()}")
    raise CtxError(f"memory cannot be kept at a {scheme}:// URL", hint="Name a SQLite file or a redis:// URL.")


def _file(place: str) -> Path:
    if _NOT_A_FILE.match(place.strip()):
        hint = "Name a file, such as memory.db, or a server, as redis://HOST:PORT. Put ./ before an unusual file name."
        raise CtxError("--memory names neither a file nor a redis:// URL", hint=hint)
    try:
        return Path(place).expanduser().absolute()
    except RuntimeError as error:
        raise CtxError("there is no such home folder", place, "Check the path given to --memory.") from error


def _key(user: str) -> str:
    """A digest, so that no character in an id means anything to a database."""
    if not user.strip():
        raise CtxError("the user id is empty", hint="Pass --user ID.")
    return sha256(user.encode(errors="surrogatepass")).hexdigest()
