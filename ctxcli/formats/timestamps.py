"""Timestamps as logs spell them, and the time zone of those that name none."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from ctxcli.core.errors import CtxError, unknown_name

_LOG_ZONE = ContextVar[tzinfo | None]("log_zone", default=None)  # None is the machine's own
_LATEST_SECONDS = 1e11  # the year 5138: anything larger counts milliseconds or finer
_CLOCK = re.compile(r"(?<![\d:+-])(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?")
_YEAR_NOT_FIRST = re.compile(r"(?<![\d/.:-])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?!\d)")
_CHINESE = str.maketrans({"年": "-", "月": "-", "日": " ", "时": ":", "点": ":", "分": ":", "秒": "", "：": ":"})
_HALF_DAY = re.compile(r"([上下])午\s*([\d:.]+)")
# dateutil would read GMT+8 as POSIX does, eight hours west. JavaScript adds the zone's name in brackets.
_NOISE = re.compile(r"(?:GMT|UTC)(?=[+-])|\(.*\)$|:(?!\d)", re.IGNORECASE)
_US_ZONES = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}  # CST is China's too
_OFFSET = re.compile(r"(?:utc|gmt)?([+-])(\d\d?)(?::?(\d\d))?")


class AmbiguousTime(ValueError):
    """A time that can be read in two ways."""


@contextmanager
def log_zone(name: str | None) -> Iterator[None]:
    """While it lasts, a timestamp with no zone is in this one."""
    token = _LOG_ZONE.set(zone_named(name))
    try:
        yield
    finally:
        _LOG_ZONE.reset(token)


def read_timestamp(value: str | float | datetime) -> float:
    """Seconds since the epoch. Raises `ValueError` with the reason."""
    if isinstance(value, str):
        text = value.strip()
        if len(text) > 80:
            raise ValueError("is not a date")
        if text.isdecimal() and len(text) in (8, 14) and text.startswith("20"):
            text = f"{text[:8]}T{text[8:] or '00'}"
        value = float(text) if text.replace(".", "", 1).isdecimal() else read_datetime(text)
    if isinstance(value, datetime):
        try:
            return (value if value.tzinfo else value.replace(tzinfo=_LOG_ZONE.get())).timestamp()
        except (ValueError, OverflowError, OSError):
            raise ValueError("is not a date") from None
    for per_second in (1, 10**3, 10**6, 10**9):
        if abs(value) < _LATEST_SECONDS * per_second:
            return value / per_second
    raise ValueError("is not a date")


def read_datetime(text: str) -> datetime:
    """A date in any usual spelling, with no zone unless it names one. Raises `ValueError` with the reason."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if not text.isascii():
            text = _HALF_DAY.sub(
                lambda half: f" {half[2]} {'AM' if half[1] == '上' else 'PM'}", text.translate(_CHINESE)
            )
    if not (clock := _CLOCK.search(text)):
        return _parsed(text)
    # dateutil is slow, so it sees each hour of a log once.
    hour = _parsed(f"{text[: clock.end(1)]}:00{text[clock.end() :]}")
    return hour + timedelta(minutes=int(clock[2]), seconds=float((clock[3] or "0").replace(",", ".")))


@lru_cache(maxsize=4096)
def _parsed(text: str) -> datetime:
    from dateutil.parser import parse

    day_first = False
    if date := _YEAR_NOT_FIRST.search(text):
        day_first = date[2] == "." and len(date[4]) == 4  # only dots always put the day first
        first, second = int(date[1]), int(date[3])
        if len(date[4]) < 4:
            raise AmbiguousTime("could have the year, the day or the month first")
        if not day_first and first != second and max(first, second) <= 12:
            raise AmbiguousTime("could have the day or the month first")
    try:
        moment = parse(_NOISE.sub("", text), default=datetime.min, dayfirst=day_first, tzinfos=_zone_in_text)
        moment.utcoffset()  # refuses an offset of a day or more
    except AmbiguousTime:
        raise
    except (ValueError, ArithmeticError):
        raise ValueError("is not a date") from None
    if f"{moment.year:04}" not in text:  # dateutil makes up what is missing
        raise ValueError("is not a date")
    return moment


def _zone_in_text(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name and name not in _US_ZONES:
        raise AmbiguousTime(f"could have any of several zones as {name}")
    return timezone(timedelta(hours=_US_ZONES[name])) if name else None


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
