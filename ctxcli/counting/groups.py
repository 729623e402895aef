"""Sums requests by day, week, month, project, model, user, conversation, agent or git branch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import reduce
from operator import add
from typing import NamedTuple

from ctxcli.core.errors import unknown_name
from ctxcli.core.transcript import Json
from ctxcli.counting.result import Bill
from ctxcli.counting.span import TimeSpan
from ctxcli.pricing.rates import Cost

TIME_KEYS = ("day", "week", "month")
KEYS = (*TIME_KEYS, "project", "model", "user", "conversation", "agent", "branch")

Group = tuple[str | None, ...]  # a value for each key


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
