"""The regression gate: a saved result, and how a new one differs from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctxcli.core.errors import CtxError
from ctxcli.core.files import atomic_write, read_text
from ctxcli.core.jsonio import dumps, loads
from ctxcli.core.transcript import Json
from ctxcli.replaying.rows import Row
from ctxcli.version import __version__

VERSION = 1  # of the JSON document, and of a saved one
_RETENTION_MEASURE = 2  # 1 counted boilerplate, and did not count edited lines
_FORMAT = "ctx-replay"
_COUNTS = ("requests", "input_tokens", "overflows", "facts_needed", "facts_kept", "expectations", "expectations_met")
_CLOSER_LOOKS = ("lost", "turn", "answers", "baseline")
_HINT = "Make one with: ctx replay PATH --save FILE"
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Baseline:
    path: str
    rows: list[Row]
    strategies: list[str]
    budgets: list[int]
    modes: list[bool]
    model: str | None
    cache: str
    flags: list[str]
    recount: bool  # its costs ignore recorded usage
    older_measure: bool  # of retention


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


def save(document: Json, path: Path) -> None:
    """Figures and settings only. The file is meant to be committed, so it holds no text from the logs."""
    document = {name: value for name, value in document.items() if name not in _CLOSER_LOOKS}
    rows = [{name: value for name, value in row.items() if name not in _CLOSER_LOOKS} for row in document["strategies"]]
    heading = {"format": _FORMAT, "ctx": __version__, "retention_measure": _RETENTION_MEASURE}
    with atomic_write(path) as stream:
        stream.write(dumps(heading | document | {"strategies": rows}, indent=True) + b"\n")


def load(path: Path) -> Baseline:
    try:
        document = loads(read_text(path))
        settings, version = document["settings"], document["version"]
        if version != VERSION:
            hint = "Upgrade ctx, or save the baseline again."
            raise CtxError(f"its version is {version!r}, and this ctx reads version {VERSION}", str(path), hint)
        rows = [_row(saved) for saved in document["strategies"]]
        budgets = _all(settings["max_tokens"], int)
        if not rows or min(*budgets, *(row.requests for row in rows)) < 1:
            raise ValueError
        return Baseline(
            str(path),
            rows,
            _all(settings["strategies"], str),
            budgets,
            _all(settings["stable"], bool),
            _one(settings["model"], str, type(None)),
            _one(settings["cache"], str),
            _all(settings["flags"], str),
            _one(settings.get("recount", True), bool),  # files without it are from when every replay recounted
            document.get("retention_measure", 1) != _RETENTION_MEASURE,
        )
    except (ValueError, KeyError, TypeError) as error:
        raise CtxError("it is not a result that ctx replay saved, or it is damaged", str(path), _HINT) from error


def _one(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError
    return value


def _all(values: Any, kind: type) -> list[Any]:
    return [_one(value, kind) for value in _one(values, list)]


def _row(saved: Json) -> Row:
    return Row(
        _one(saved["name"], str),
        _one(saved["max_tokens"], int, type(None)),
        _one(saved["stable"], bool),
        cost_usd=_one(saved["cost_usd"], int, float, type(None)),
        **{name: _one(saved[name], int) for name in _COUNTS},
    )


def differences(baseline: Baseline, rows: Sequence[Row], rise: float, fall: float | None) -> list[Difference]:
    """Each row against its like in the baseline. Cost may `rise` and retention may `fall` by these shares, if given."""
    found = [_difference(old, row, rise, fall) for row in rows if (old := _counterpart(row, baseline.rows, rows))]
    if not any(difference.after.trims for difference in found) and any(row.trims for row in rows):
        names = ", ".join(baseline.strategies)
        raise CtxError(f"none of its rows ({names}) is in this run", baseline.path, "Leave out --strategy.")
    return found


def _counterpart(row: Row, saved: Sequence[Row], rows: Sequence[Row]) -> Row | None:
    """The same row; else the one that it replaces, so that a change of budget, mode or strategy is gated too."""
    current = {(other.name, other.max_tokens, other.stable) for other in rows}
    replaced = [old for old in saved if old.trims and (old.name, old.max_tokens, old.stable) not in current]
    for choices, names in (
        (saved, ("name", "max_tokens", "stable")),
        (replaced, ("name", "stable")),
        (replaced, ("name", "max_tokens")),
        (replaced, ("name",)),
        (replaced, ("stable",)),
        (replaced, ()),
    ):
        alike = [old for old in choices if all(getattr(old, name) == getattr(row, name) for name in names)]
        if len(alike) == 1:
            return alike[0]
    return None


def _difference(before: Row, after: Row, rise: float, fall: float | None) -> Difference:
    if before.cost_usd and after.cost_usd is not None:
        old, new = before.cost_usd, after.cost_usd
    else:
        old, new = max(1, before.input_tokens), after.input_tokens
    ratio = (new / after.requests) / (old / before.requests)
    cost = 0.0 if math.isclose(ratio, 1, rel_tol=1e-6) else ratio - 1
    retention = None
    if not (fall is None or before.retention is None or after.retention is None):
        retention = after.retention - before.retention
    checks = {
        "cost": cost > rise + _ROUNDING,
        "retention": -(retention or 0) > (fall or 0) + _ROUNDING,
        "overflows": after.overflows / after.requests > before.overflows / before.requests,
        "expectations": after.expectations - after.expectations_met > before.expectations - before.expectations_met,
    }
    return Difference(before, after, cost, retention, tuple(n for n, worse in checks.items() if worse and after.trims))
