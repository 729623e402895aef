"""Prices, when each applies, and what a request comes to at them."""

import time
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from ctxcli.core.usage import Usage

_DAY, _BEIJING = 86_400, 8 * 3600
# Tokens that can have a rate of their own, by the part of the cost that they are in.
_OWN_RATES = {
    **dict.fromkeys(("input_audio", "input_image", "input_video"), 0),
    **dict.fromkeys(("cache_audio_read", "cache_image_read", "cache_video_read"), 1),
    **dict.fromkeys(("output_audio", "output_image", "output_video", "output_citation"), 3),
}


class Cost(NamedTuple):
    """Dollars, by what they paid for."""

    input: float = 0.0  # neither read from the cache nor written to it
    cache_read: float = 0.0
    cache_write: float = 0.0
    output: float = 0.0
    other: float = 0.0  # fees, and a cost that the log records but that has no rates to split it by

    def plus(self, more: "Cost") -> "Cost":
        return Cost(self[0] + more[0], self[1] + more[1], self[2] + more[2], self[3] + more[3], self[4] + more[4])

    @property
    def total(self) -> float:
        return round(sum(self), 12)

    def to_json(self) -> dict[str, float]:
        return {part: round(dollars, 10) for part, dollars in self._asdict().items() if dollars or part != "other"}


class Rates(NamedTuple):
    """Dollars per million. A rate that is None is not offered, so those tokens cost what plain input does."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_long: float | None = None
    above: int = 0  # these rates apply to the whole of a request whose input is larger than this
    # Rates by name: for `Usage.units`, and for "output_reasoning", "marked_cache_read" and "requests".
    units: tuple[tuple[str, float], ...] = ()

    @property
    def input_rates(self) -> tuple[float, float, float, float]:
        """The rates for plain input, a cache read, a write and a long-lived write."""
        write = self.input if self.cache_write is None else self.cache_write
        write_long = write if self.cache_write_long is None else self.cache_write_long
        return self.input, self.input if self.cache_read is None else self.cache_read, write, write_long

    def times(self, factor: float) -> "Rates":
        read, write, write_long = (rate and rate * factor for rate in self[2:5])
        return Rates(self.input * factor, self.output * factor, read, write, write_long, self.above, self.units)

    def cost(self, usage: Usage) -> Cost:
        plain, read, write, write_long = self.input_rates
        parts = [
            usage.plain_input * plain,
            usage.cache_read * read,
            usage.cache_write * write + usage.cache_write_long * write_long,
            (usage.output + usage.reasoning) * self.output,
            0.0,
        ]
        if self.units:
            own = dict(self.units)
            parts[3] += usage.reasoning * (own.get("output_reasoning", self.output) - self.output)
            parts[4] += own.get("requests", 0)
            if usage.cache_write:  # only a request with cache marks writes
                parts[1] = usage.cache_read * own.get("marked_cache_read", read)
            for unit, amount in usage.units:
                part = _OWN_RATES.get(unit, 4)
                if part == 1 and self.cache_read is None:
                    unit = f"input_{unit.split('_')[1]}"
                if unit in own:
                    parts[part] += amount * (own[unit] - (plain, read, write, self.output, 0)[part])
        return Cost(parts[0] / 1e6, parts[1] / 1e6, parts[2] / 1e6, parts[3] / 1e6, parts[4] / 1e6)

    def unpriced(self, usage: Usage) -> list[str]:
        """The units of this usage that `cost` leaves out."""
        return [unit for unit, _ in usage.units if unit not in _OWN_RATES and unit not in dict(self.units)]


class Period(NamedTuple):
    """The rates from a date onward, or during some hours of each day."""

    tiers: tuple[Rates, ...]  # by rising `above`
    since: float = 0  # seconds since the epoch
    hours: tuple[int, int] | None = None  # from and until, in seconds after midnight UTC
    unlisted: tuple[str, ...] = ()  # terms that were asked for, but have no rates of their own in this period
    workdays_only: bool = False  # its hours do not apply at weekends or on China's public holidays

    def covers(self, at: float) -> bool:
        if at < self.since and self.since:
            return False
        if self.hours and (at - self.hours[0]) % _DAY >= (self.hours[1] - self.hours[0]) % _DAY:
            return False
        return not self.workdays_only or _is_workday_in_china(int(at + _BEIJING) // _DAY)

    def tier(self, input_tokens: int) -> Rates:
        for rates in reversed(self.tiers):
            if input_tokens > rates.above:
                return rates
        return self.tiers[0]


@lru_cache(maxsize=1024)
def _is_workday_in_china(days_since_epoch: int) -> bool:
    day = date(1970, 1, 1) + timedelta(days_since_epoch)
    if day.weekday() >= 5:
        return False
    from holidays import country_holidays

    return day not in country_holidays("CN", years=day.year)


class Listing(NamedTuple):
    """One model's entry in the price list."""

    id: str
    seller: str
    window: int | None
    periods: tuple[Period, ...]


def period_at(periods: tuple[Period, ...], at: float | None) -> Period:
    """The last period that covers this time. With no time, the dearest of today's, so that results repeat."""
    if len(periods) == 1:
        return periods[0]
    if at is not None:
        return next((period for period in reversed(periods) if period.covers(at)), periods[0])
    now = time.time()
    since = max((period.since for period in periods if period.since <= now), default=periods[0].since)
    return max((period for period in periods if period.since == since), key=lambda period: period.tiers[0].input)
