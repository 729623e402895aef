"""The regression gate: how each row differs from its like in a saved result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ctxcli.core.transcript import Json
from ctxcli.replaying.rows import Row

_COUNTS = ("requests", "input_tokens", "overflows", "facts_needed", "facts_kept", "expectations", "expectations_met")
_ROUNDING = 1e-9
# What a row may share with the one that it replaces, closest first.
_LIKENESSES = (("name", "stable"), ("name", "max_tokens"), ("name",), ("stable",), ())


@dataclass(frozen=True)
class Difference:
    before: Row
    after: Row
    cost_change: float  # per request, as a share; of the tokens sent where a price is unknown
    retention_change: float | None
    worse: tuple[str, ...]

    def to_json(self) -> Json:
        before, after = (
            row.identity() | row.rounded("cost_usd", "retention", *_COUNTS) for row in (self.before, self.after)
        )
        changes = {"cost_change": self.cost_change, "retention_change": self.retention_change}
        return {"before": before, "after": after, **changes, "worse": list(self.worse)}


def differences(saved: Sequence[Row], rows: Sequence[Row], rise: float, fall: float) -> list[Difference]:
    """Each row against its like among the saved ones. Cost may `rise` and retention may `fall` by these shares."""
    return [_difference(old, row, rise, fall) for row in rows if (old := _counterpart(row, saved, rows))]


def _counterpart(row: Row, saved: Sequence[Row], rows: Sequence[Row]) -> Row | None:
    """The same row; else the one that it replaces, so that a change of budget, mode or strategy is gated too."""
    if same := [old for old in saved if old.identity() == row.identity()]:
        return same[0]
    replaced = [old for old in saved if old.identity() not in map(Row.identity, rows)]
    alike = ([old for old in replaced if old.rounded(*names) == row.rounded(*names)] for names in _LIKENESSES)
    return next((found[0] for found in alike if len(found) == 1), None)


def _difference(before: Row, after: Row, rise: float, fall: float) -> Difference:
    if before.cost_usd and after.cost_usd is not None:
        old, new = before.cost_usd, after.cost_usd
    else:
        old, new = max(1, before.input_tokens), after.input_tokens
    ratio = (new / after.requests) / (old / before.requests)
    cost = 0.0 if math.isclose(ratio, 1, rel_tol=1e-6) else ratio - 1
    retention = None if before.retention is None or after.retention is None else after.retention - before.retention
    checks = {
        "cost": after.trims and cost > rise + _ROUNDING,
        "retention": after.trims and -(retention or 0) > fall + _ROUNDING,
        "overflows": after.trims and after.overflows / after.requests > before.overflows / before.requests,
        "expectations": after.unmet > before.unmet or after.expectations < before.expectations,
    }
    return Difference(before, after, cost, retention, tuple(name for name, worse in checks.items() if worse))
