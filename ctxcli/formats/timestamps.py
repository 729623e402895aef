"""Timestamps as logs spell them. One that names no zone is in `--log-timezone`."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from ctxcli.core.zones import log_zone

_LATEST_SECONDS = 1e11  # the year 5138: anything larger counts milliseconds or finer
_CLOCK = re.compile(r"(?<![\d:+-])(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?")
_YEAR_NOT_FIRST = re.compile(r"(?<![\d/.:-])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?!\d)")
_CHINESE = str.maketrans({"年": "-", "月": "-", "日": " ", "时": ":", "点": ":", "分": ":", "秒": "", "：": ":"})
_HALF_DAY = re.compile(r"([上下])午\s*([\d:.]+)")
# dateutil would read GMT+8 as POSIX does, eight hours west. JavaScript adds the zone's name in brackets.
_NOISE = re.compile(r"(?:GMT|UTC)(?=[+-])|\(.*\)$|:(?!\d)", re.IGNORECASE)
_US_ZONES = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}  # CST is China's too


class AmbiguousTime(ValueError):
    """A time that can be read in two ways."""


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
            return (value if value.tzinfo else value.replace(tzinfo=log_zone())).timestamp()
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
