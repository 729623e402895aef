"""Makers' own prices that the price list lacks or has wrong."""

import re
from datetime import datetime

from ctxcli.pricing.rates import Listing, Period, Rates

# Alibaba's international list, in dollars per million: the input limit, then each step's start, input and output.
_QWEN: dict[str, tuple[int, list[tuple[int, float, float]]]] = {
    "qwen-turbo": (129_024, [(0, 0.05, 0.2)]),
    "qwen-flash": (997_952, [(0, 0.05, 0.4), (256_000, 0.25, 2)]),
    "qwen-plus": (997_952, [(0, 0.4, 1.2), (256_000, 1.2, 3.6)]),
    "qwen-max": (30_720, [(0, 1.6, 6.4)]),
    "qwq-plus": (98_304, [(0, 0.8, 2.4)]),
    "qwen3-max": (258_048, [(0, 1.2, 6), (32_000, 2.4, 12), (128_000, 3, 15)]),
    "qwen3-coder-flash": (997_952, [(0, 0.3, 1.5), (32_000, 0.5, 2.5), (128_000, 0.8, 4), (256_000, 1.6, 9.6)]),
    "qwen3-coder-plus": (997_952, [(0, 1, 5), (32_000, 1.8, 9), (128_000, 3, 15), (256_000, 6, 60)]),
    "qwen3-vl-plus": (260_096, [(0, 0.2, 1.6), (32_000, 0.3, 2.4), (128_000, 0.6, 4.8)]),
    "qwen3.5-flash": (991_808, [(0, 0.1, 0.4)]),
    "qwen3.5-plus": (991_808, [(0, 0.4, 2.4), (256_000, 0.5, 3)]),
    "qwen3.6-flash": (991_808, [(0, 0.25, 1.5), (256_000, 1, 4)]),
    "qwen3.6-plus": (991_808, [(0, 0.5, 3), (256_000, 2, 6)]),
    "qwen3.7-flash": (991_808, [(0, 0.03, 0.13), (32_000, 0.1, 0.4), (256_000, 0.2, 0.8)]),
    "qwen3.7-plus": (991_808, [(0, 0.4, 1.6), (256_000, 1.2, 4.8)]),
    "qwen3.7-max": (991_808, [(0, 2.5, 7.5)]),
    "qwen3.8-flash": (991_808, [(0, 0.15, 0.47)]),
    "qwen3.8-max": (991_808, [(0, 2, 6)]),
    "qwen4-max": (991_808, [(0, 1.5, 4.5)]),
}
# Multiples of the input price. A read is a fifth unless it is listed here, and a tenth in a request with cache marks.
_QWEN_READ = {"qwen3.8-flash": 0.016 / 0.15, "qwen3.8-max": 0.125, "qwen4-max": 0.05}
_QWEN_USUAL_READ, _QWEN_MARKED_READ, _QWEN_WRITE = 0.2, 0.1, 1.25
_QWEN_REASONING = {"qwen-plus": 10, "qwen-turbo": 10}
_AT_ALIBABA = re.compile(r"(?:(?:dashscope|alibaba|openai)/)?([^/]+?)(?:-latest|-preview|-\d{4}(?:-\d\d-\d\d)?)?")
QWEN_NAMES = tuple(_QWEN)


def _at(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


DEEPSEEK_ALIASES = ("deepseek-chat", "deepseek-reasoner")
_ALIASES_BEFORE_V4 = (
    Period((Rates(0.56, 1.68, 0.07),), _at("2025-09-05T16:00Z")),
    Period((Rates(0.28, 0.42, 0.028),), _at("2025-09-29T10:00Z")),
)
_ALIASES_ARE_FLASH = _at("2026-04-24T00:00Z")
_PEAK_BEGAN, _PEAK_ONLY_ON_WORKDAYS = _at("2026-08-17T00:00+08:00"), _at("2026-08-23T00:00+08:00")
_PEAK_HOURS = ((1 * 3600, 4 * 3600), (6 * 3600, 10 * 3600))  # UTC
_PEAK_FACTOR = 2


def alibaba_listing(name: str) -> Listing | None:
    """Alibaba's own listing of a Qwen model, unless the name has another seller's prefix."""
    found = _AT_ALIBABA.fullmatch(name)
    if not found or (model := found[1]) not in _QWEN:
        return None
    limit, steps = _QWEN[model]
    read, tiers = _QWEN_READ.get(model, _QWEN_USUAL_READ), []
    for above, plain, output in steps:
        units = [("marked_cache_read", plain * min(read, _QWEN_MARKED_READ))]
        if model in _QWEN_REASONING:
            units.append(("output_reasoning", plain * _QWEN_REASONING[model]))
        cached = round(plain * read, 6), round(plain * _QWEN_WRITE, 6)
        tiers.append(Rates(plain, output, *cached, None, above, tuple(units)))
    return Listing(model, "alibaba", limit, (Period(tuple(tiers)),))


def with_peak_hours(listed: tuple[Period, ...]) -> tuple[Period, ...]:
    """A DeepSeek model's listed periods, with each dated price doubled at peak hours, which the list cannot say."""
    if not any(period.hours in _PEAK_HOURS for period in listed):
        return listed
    dated = [period for period in listed if not period.hours]
    # The list has only the day on which peak hours began.
    dated = [one._replace(since=_PEAK_BEGAN) if 0 <= one.since - _PEAK_BEGAN < 86_400 else one for one in dated]
    periods = []
    for since in sorted({_PEAK_BEGAN, _PEAK_ONLY_ON_WORKDAYS, *(period.since for period in dated)}):
        off_peak = [period for period in dated if period.since <= since][-1]._replace(since=since)
        periods.append(off_peak)
        if since >= _PEAK_BEGAN:
            peak = tuple(rates.times(_PEAK_FACTOR) for rates in off_peak.tiers)
            workdays = since >= _PEAK_ONLY_ON_WORKDAYS
            periods += [off_peak._replace(tiers=peak, hours=hours, workdays_only=workdays) for hours in _PEAK_HOURS]
    return tuple(periods)


def alias_periods(listed: tuple[Period, ...], flash: tuple[Period, ...]) -> tuple[Period, ...]:
    """The prices of `deepseek-chat` and `deepseek-reasoner`, which the list has only as they were until mid-2025."""
    as_flash = (period._replace(since=max(period.since, _ALIASES_ARE_FLASH)) for period in flash)
    return (*listed, *_ALIASES_BEFORE_V4, *as_flash)
