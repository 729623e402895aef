"""The stretch of time that a report covers, and the zone whose days it counts by."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo

from ctxcli.core.errors import CtxError
from ctxcli.core.zones import zone_named
from ctxcli.formats.timestamps import AmbiguousTime, read_datetime, read_timestamp

_DAYS_AGO = {"today": 0, "yesterday": 1}
_AGO = re.compile(r"(\d{1,4}) ?(h|d|w)[a-z]*(?: ago)?")
_HINT = "Write it as 2026-05-11, 2026-05-11T09:30, 2026-05, today, yesterday, 12h or 7d."


@dataclass(frozen=True)
class TimeSpan:
    since: float | None = None  # seconds since the epoch, included
    until: float | None = None  # not included
    zone: tzinfo | None = None  # None is the machine's own

    @classmethod
    def parse(cls, since: str | None, until: str | None, timezone: str | None) -> "TimeSpan":
        """From the text of the flags. A day or a month given as `until` is included to its end."""
        zone = zone_named(timezone)
        start = _bounds(since, zone, "--since")[0] if since else None
        end = _bounds(until, zone, "--until")[1] if until else None
        if start is not None and end is not None and start >= end:
            raise CtxError(f"--since {since} is not before --until {until}")
        return cls(start, end, zone)

    @property
    def bounded(self) -> bool:
        return self.since is not None or self.until is not None

    @property
    def zone_name(self) -> str:
        if self.zone:
            return str(self.zone)
        offset = f"{datetime.now().astimezone():%z}"
        return f"local time (UTC{offset[:3]}:{offset[3:]})"

    def holds(self, at: float | None) -> bool:
        """A request with no time is in a span only if that has no bounds."""
        if at is None:
            return not self.bounded
        return (self.since is None or at >= self.since) and (self.until is None or at < self.until)

    def day(self, at: float | None) -> date | None:
        try:
            return None if at is None else datetime.fromtimestamp(at, self.zone).date()
        except (OverflowError, ValueError, OSError):
            return None


def _bounds(text: str, zone: tzinfo | None, flag: str) -> tuple[float, float]:
    """When the named month, day or moment starts and ends."""
    try:
        start, end = (one.replace(tzinfo=one.tzinfo or zone) for one in _stretch(text.strip(), datetime.now(zone)))
        return start.timestamp(), end.timestamp()
    except (ValueError, OverflowError) as reason:
        cause = reason if isinstance(reason, AmbiguousTime) else "is not a date"
        raise CtxError(f"{flag} {text!r} {cause}", hint=_HINT) from None


def _stretch(text: str, now: datetime) -> tuple[datetime, datetime]:
    if ago := _AGO.fullmatch(text.lower()):
        moment = now - timedelta(hours=int(ago[1]) * {"h": 1, "d": 24, "w": 168}[ago[2]])
        return moment, moment
    if month := re.fullmatch(r"(\d{4})[-/年](\d\d?)月?", text):
        first = datetime(int(month[1]), int(month[2]), 1)
        return first, (first + timedelta(31)).replace(day=1)
    if re.fullmatch(r"\d{9,}(?:\.\d+)?", text):
        moment = datetime.fromtimestamp(read_timestamp(text), UTC)
        return moment, moment
    if text.lower() in _DAYS_AGO:
        text = str(now.date() - timedelta(_DAYS_AGO[text.lower()]))
    moment = read_datetime(text)
    return moment, moment if re.search(r":|\dT\d", text, re.IGNORECASE) else moment + timedelta(1)
