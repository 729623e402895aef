"""Selects requests by time, and sums them by day, week, month, project, model, user, conversation, agent or branch."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import reduce
from operator import add
from typing import NamedTuple

from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.core.transcript import Json
from ctxcli.core.zones import zone_named
from ctxcli.counting.result import Bill
from ctxcli.formats.timestamps import AmbiguousTime, read_datetime, read_timestamp
from ctxcli.pricing.rates import Cost

_DAYS_AGO = {"today": 0, "yesterday": 1}
_AGO = re.compile(r"(\d{1,4}) ?(h|d|w)[a-z]*(?: ago)?")
_HINT = "Write it as 2026-05-11, 2026-05-11T09:30, 2026-05, today, yesterday, 12h or 7d."

TIME_KEYS = ("day", "week", "month")
KEYS = (*TIME_KEYS, "project", "model", "user", "conversation", "agent", "branch")

Group = tuple[str | None, ...]  # a value for each key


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


class Spend(NamedTuple):
    """What some requests came to."""

    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    unpriced: int = 0  # requests, or passes within them
    estimated: int = 0  # requests that are neither recorded nor counted exactly
    assumed: int = 0  # requests whose model neither the user nor the log named
    incomplete: int = 0  # requests, or passes, with tokens or fees that the cost leaves out
    cost: Cost = Cost()  # of those that have a price

    def plus(self, other: "Spend") -> "Spend":
        return Spend._make([*map(add, self[:-1], other[:-1]), self.cost.plus(other.cost)])

    def to_json(self) -> Json:
        priced = round(self.cost.total, 10)
        return {
            "requests": self.requests,
            "input_tokens": self.input_tokens,
            "cached_tokens": self.cached_tokens,
            "output_tokens": self.output_tokens,
            "cost_usd": None if self.unpriced else priced,
            "cost": None if self.unpriced else self.cost.to_json(),
            **({"unpriced_requests": self.unpriced, "priced_cost_usd": priced or None} if self.unpriced else {}),
            **({"estimated_requests": self.estimated} if self.estimated else {}),
            **({"model_assumed": True} if self.assumed else {}),
            **({"incomplete": True} if self.incomplete else {}),
        }


@dataclass
class Groups:
    """Spend for each combination of the keys' values. It grows with the groups, not with the requests."""

    keys: tuple[str, ...]
    spends: dict[Group, Spend] = field(default_factory=dict)

    def add(self, spends: Iterable[tuple[Group, Spend]]) -> None:
        """Any values of a group beyond the keys are ignored."""
        for values, spend in spends:
            group = values[: len(self.keys)]
            self.spends[group] = self.spends[group].plus(spend) if group in self.spends else spend

    @property
    def total(self) -> Spend:
        return reduce(Spend.plus, self.spends.values(), Spend())

    def rows(self) -> list[tuple[Group, Spend]]:
        """Nested in the order of the keys: times oldest first, and anything else costliest first."""
        sums: dict[Group, float] = {}
        for group, spend in self.spends.items():
            for depth in range(1, len(group) + 1):
                sums[group[:depth]] = sums.get(group[:depth], 0) + spend.cost.total

        def place(group: Group) -> list[tuple[float, bool, str]]:
            return [
                (0 if key in TIME_KEYS else -round(sums[group[:depth]], 10), value is None, value or "")
                for depth, (key, value) in enumerate(zip(self.keys, group, strict=True), 1)
            ]

        return [(group, self.spends[group]) for group in sorted(self.spends, key=place)]

    def to_json(self) -> list[Json]:
        return [{**dict(zip(self.keys, group, strict=True)), **spend.to_json()} for group, spend in self.rows()]


def keys_named(names: Iterable[str]) -> tuple[str, ...]:
    """The keys of `--by`, which can be repeated or hold several with commas."""
    keys = tuple(dict.fromkeys(key.strip().lower() for name in names for key in name.split(",")))
    for key in keys:
        if key not in KEYS:
            raise unknown_name("--by key", key, KEYS)
    return keys


def grouped(bill: Bill, keys: Sequence[str], span: TimeSpan) -> dict[Group, Spend]:
    """One conversation's requests, each on the day that it was made. Each pass counts under its own model."""
    groups = Groups(tuple(keys))
    for turn in bill.turns:
        values = {"project": bill.project, "user": bill.user, "conversation": bill.id, "branch": turn.branch}
        values["agent"] = "/".join(filter(None, (bill.agent, turn.agent))) or None
        if day := span.day(turn.at):
            values |= {"day": str(day), "week": str(day - timedelta(day.weekday())), "month": str(day)[:7]}
        requests, estimated = turn.requests, int(turn.is_estimate(bill.exact))
        for model, usage, cost, incomplete in turn.charges:
            values["model"] = model
            tokens = usage.input_tokens, usage.cache_read, usage.output_tokens
            doubts = int(cost is None), estimated, requests * bill.model.assumed, int(incomplete)
            spend = Spend(requests, *tokens, *doubts, cost or Cost())
            groups.add([(tuple(map(values.get, keys)), spend)])
            requests = estimated = 0  # its further passes
    return groups.spends
