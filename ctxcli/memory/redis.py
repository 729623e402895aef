"""Memory in Redis: one string per user, which Redis drops when the last thing in it expires."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from ctxcli.core.config import without_secrets
from ctxcli.core.errors import CtxError, Status, missing_extra
from ctxcli.memory.store import Change

_PREFIX = "ctx:memory:"
_TIMEOUT_SECONDS = 5
_MOST_CONNECTIONS = 10_000  # one for each thread at work; past the limit, the client fails rather than waits


@dataclass(frozen=True)
class Redis:
    url: str = field(repr=False)

    def __post_init__(self) -> None:
        # A raw / ? or # in a password would make part of it the host or port, which errors show.
        with suppress(ValueError):
            parts = urlsplit(self.url)
            database = parts.path.strip("/") or "0"
            if parts.hostname and parts.port != 0 and database.isdecimal() and "@" not in parts.query + parts.fragment:
                return
        hint = "Write it as redis://:PASSWORD@HOST:6379/0, with the password percent-encoded."
        raise CtxError("the Redis URL is malformed", hint=hint)

    @property
    def place(self) -> str:
        return without_secrets(self.url)

    def read(self, key: str) -> bytes | None:
        with self._connection() as server:
            document: bytes | None = server.get(_PREFIX + key)
            return document

    def update(self, key: str, change: Change, now: float) -> None:
        def attempt(transaction: Any) -> None:
            if changed := change(transaction.get(_PREFIX + key)):
                document, expires = changed
                transaction.multi()
                transaction.set(_PREFIX + key, document, px=max(1, math.ceil((expires - now) * 1000)))

        with self._connection() as server:
            server.transaction(attempt, _PREFIX + key)

    def delete(self, key: str) -> None:
        with self._connection() as server:
            server.delete(_PREFIX + key)

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        try:
            import redis
        except ImportError as error:
            raise missing_extra("memory in Redis", "redis") from error
        try:
            yield _client(self.url)
        except redis.AuthenticationError as error:
            hint = "Give the right one, as in redis://:PASSWORD@HOST."
            raise CtxError("the Redis password is missing or wrong", self.place, hint, Status.SERVICE_FAILED) from error
        except (redis.RedisError, OSError, ValueError, TypeError) as error:  # the last two: a bad option in the URL
            # A server that does not know a command quotes its arguments, and those of a login hold the password.
            said = str(error).partition(", with args")[0]
            hint = _way_out(said, answered=isinstance(error, redis.ResponseError))
            raise CtxError(f"cannot use the memory store: {said}", self.place, hint, Status.SERVICE_FAILED) from error


@lru_cache(maxsize=16)
def _client(url: str) -> Any:
    """Shared, so that a turn does not pay for connecting. Its pool is safe under threads and across a fork."""
    import redis

    timeouts = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS}
    return redis.Redis.from_url(url, max_connections=_MOST_CONNECTIONS, **timeouts)


def _way_out(said: str, answered: bool) -> str:
    if "DB index" in said:
        return "Check the database number at the end of the URL; a server usually has 0 to 15."
    if answered:
        return "Check that the server lets this user read and write."
    return "Check that Redis is running at this address."
