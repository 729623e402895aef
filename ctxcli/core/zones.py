"""The user's time zone, and that of logged times which name none. None stands for the machine's own."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, date, datetime, tzinfo
from functools import lru_cache

from ctxcli.core.errors import CtxError, unknown_name

_ZONES = ContextVar[tuple[tzinfo | None, tzinfo | None]]("zones", default=(None, None))
_OFFSET = re.compile(r"(?:utc|gmt)?([+-])(\d\d?)(?::?(\d\d))?")


@contextmanager
def in_zones(timezone: str | None, log_timezone: str | None = None) -> Iterator[None]:
    """While it lasts, `local_day` and `log_zone` follow these two flags."""
    token = _ZONES.set((zone_named(timezone), zone_named(log_timezone or timezone)))
    try:
        yield
    finally:
        _ZONES.reset(token)


def log_zone() -> tzinfo | None:
    return _ZONES.get()[1]


def local_day(at: float | None) -> date | None:
    """The user's date at this many seconds since the epoch."""
    try:
        return None if at is None else datetime.fromtimestamp(at, _ZONES.get()[0]).date()
    except (OverflowError, ValueError, OSError):
        return None


@lru_cache
def zone_named(name: str | None) -> tzinfo | None:
    """The zone that a flag names. None is the machine's own."""
    name = (name or "local").strip()
    if name.lower() in ("local", "utc", "z"):
        return None if name.lower() == "local" else UTC
    if offset := _OFFSET.fullmatch(name.lower()):
        with suppress(ValueError):
            return datetime.strptime(f"{offset[1]}{offset[2]:0>2}{offset[3] or '00'}", "%z").tzinfo
    from zoneinfo import ZoneInfo, available_timezones

    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(name)
    known = {zone.lower(): zone for zone in available_timezones()}
    if found := known.get(name.lower().replace(" ", "_")):
        return ZoneInfo(found)
    if not (close := [zone for zone in sorted(known.values()) if name.lower() in zone.lower()][:1]):
        raise CtxError(f"unknown time zone {name!r}", hint="Use a name such as Asia/Shanghai, UTC, or +08:00.")
    raise unknown_name("time zone", name, close)
