"""Replies already paid for, one private file each, in a folder per user so that a user's can be erased.

A reply expires `DAYS` after its file was written.
"""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path

from ctxcli.core.errors import CtxError, Status
from ctxcli.core.files import atomic_write
from ctxcli.core.jsonio import dumps, loads
from ctxcli.core.usage import Usage
from ctxcli.llm.endpoint import Reply

VERSION = 1
DAYS = 30
_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class ReplyCache:
    user: str | None = None

    @property
    def folder(self) -> Path:
        named = Path(os.environ.get("XDG_CACHE_HOME", ""))
        home = named if named.is_absolute() else Path.home() / ".cache"
        owner = "shared" if self.user is None else sha256(self.user.encode(errors="surrogatepass")).hexdigest()
        return home / "ctx" / "replies" / owner

    def get(self, key: str) -> Reply | None:
        """An entry that is damaged, expired or of another version, is a miss."""
        return _read(self.folder / f"{key}.json")

    def put(self, key: str, reply: Reply) -> None:
        """Raises `OSError` or `CtxError`."""
        folder = self.folder
        for level in (folder.parent, folder):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(folder / f"{key}.json", mode=0o600) as stream:
            stream.write(dumps({"version": VERSION, **asdict(reply)}))
        _delete_expired(folder.parent)

    def replies(self) -> list[Reply]:
        return [reply for path in sorted(self.folder.glob("*.json")) if (reply := _read(path))]

    def erase(self) -> int:
        """Returns how many replies there were."""
        count = len(list(self.folder.glob("*.json")))
        try:
            if self.folder.exists():
                shutil.rmtree(self.folder)
        except OSError as error:
            cause = f"cannot erase the cached replies: {error.strerror}"
            raise CtxError(cause, str(self.folder), status=Status.SERVICE_FAILED) from error
        return count


def _delete_expired(root: Path) -> None:
    """Go through every user's folder, at most once a day."""
    stamp = root / "swept"
    if stamp.exists() and _age_in_days(stamp) < 1:
        return
    stamp.touch(mode=0o600)
    for path in root.glob("*/*.json"):
        with suppress(FileNotFoundError):  # another process is doing the same
            if _age_in_days(path) > DAYS:
                path.unlink()


def _age_in_days(path: Path) -> float:
    return (time.time() - path.stat().st_mtime) / _DAY_SECONDS


def _read(path: Path) -> Reply | None:
    try:
        if _age_in_days(path) > DAYS:
            path.unlink()
            return None
        entry = loads(path.read_bytes())
        if entry["version"] != VERSION or not isinstance(entry["text"], str):
            return None
        return Reply(entry["text"], tuple(map(Usage.from_json, entry["calls"])), entry["cut_off"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
