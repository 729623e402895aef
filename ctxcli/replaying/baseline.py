"""The regression gate: the file that `--save` writes, and how each row differs from its like in that file.

A file from an earlier version is converted here, on reading.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from ctxcli.core.config import Config
from ctxcli.core.errors import CtxError
from ctxcli.core.files import atomic_write, read_text
from ctxcli.core.jsonio import dumps, loads
from ctxcli.core.transcript import Json
from ctxcli.engine.stage import is_import_path
from ctxcli.engine.strategies import find_strategy
from ctxcli.input.rereadable import Logs
from ctxcli.replaying.result import Replay
from ctxcli.replaying.rows import Row
from ctxcli.replaying.run import replay_logs
from ctxcli.version import __version__

_VERSION = 1
# Which facts are needed. Measure 2 added edited lines and left out values that many conversations share. Measure 3
# counts those again, and adds short codes and the user's details.
_MEASURE = 3
_LOG_TEXT = ("lost", "turn", "answers", "baseline")
_TEXT_FLAGS = ("--pin", "--instruction", "--query", "--user", "--redact", "--anchor")
_DIGEST = "sha256:"
_Positive = Annotated[int, msgspec.Meta(ge=1)]
_COUNTS = ("requests", "input_tokens", "overflows", "facts_needed", "facts_kept", "expectations", "expectations_met")
_ROUNDING = 1e-9
# What a row may share with the one that it replaces, closest first.
_LIKENESSES = (("name", "stable"), ("name", "max_tokens"), ("name",), ("stable",), ())


class _SavedRow(msgspec.Struct):
    name: str
    max_tokens: _Positive | Literal["auto"] | None
    stable: bool
    pipeline: list[Json]
    cost_usd: float | None
    requests: _Positive
    input_tokens: int
    overflows: int
    facts_needed: int
    facts_kept: int
    expectations: int
    expectations_met: int


class _SavedSettings(msgspec.Struct):
    strategies: list[str]
    max_tokens: list[_Positive | Literal["auto"]]
    stable: list[bool]
    model: str | None
    cache: str
    flags: list[str]
    recount: bool = True  # a file without it is from when every replay recounted


class SavedReplay(msgspec.Struct):
    settings: _SavedSettings
    strategies: Annotated[list[_SavedRow], msgspec.Meta(min_length=1)]
    retention_measure: int = 1


def save(result: Replay, path: Path) -> None:
    """Figures and settings only. The file is meant to be committed, so it holds no text from the logs."""
    result = copy(result)
    result.flags = without_text(result.flags)
    document = {name: value for name, value in result.to_json().items() if name not in _LOG_TEXT}
    rows = [{name: value for name, value in row.items() if name not in _LOG_TEXT} for row in document["strategies"]]
    heading = {"format": "ctx-replay", "ctx": __version__, "retention_measure": _MEASURE}
    with atomic_write(path) as stream:
        stream.write(dumps(heading | document | {"version": _VERSION, "strategies": rows}, indent=True) + b"\n")


def without_text(flags: Sequence[str]) -> tuple[str, ...]:
    """The flags with a digest for each value that may be private, which is enough to see that it changed."""
    return tuple(
        _DIGEST + sha256(word.encode(errors="replace")).hexdigest()[:6]
        if flag in _TEXT_FLAGS and not word.startswith(_DIGEST)
        else word
        for flag, word in zip(("", *flags), flags, strict=False)
    )


def load(path: Path) -> SavedReplay:
    try:
        document = loads(read_text(path))
        if (version := document["version"]) != _VERSION:
            hint = "Upgrade ctx, or save the baseline again."
            raise CtxError(f"its version is {version!r}, and this ctx reads version {_VERSION}", str(path), hint)
        return msgspec.convert(document, SavedReplay)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        hint = "Make one with: ctx replay PATH --save FILE"
        raise CtxError("it is not a result that ctx replay saved, or it is damaged", str(path), hint) from error


def comparable_rows(saved: SavedReplay, result: Replay, logs: Logs) -> tuple[list[Row], bool]:
    """The saved rows, and whether their facts had to be counted again.

    Where an older measure found other facts, each saved row's own stages are replayed on today's logs.
    """
    rows = [Row(**msgspec.structs.asdict(row)) for row in saved.strategies]
    if saved.retention_measure == _MEASURE or rows[0].facts_needed == result.rows[0].facts_needed:
        return rows, False
    # A saved file may not name code to import, so such a row's facts are not compared.
    safe = [row for row in rows if row.trims and not _imports_code(row)]
    plan = replace(result.plan, for_page=False, list_lost=False, turn=None)
    candidates = []
    for row in safe:
        strategy = replace(find_strategy(row.pipeline or "order", Config()), name=row.name)
        candidates.append(replace(plan.options, strategy=strategy, max_tokens=row.max_tokens, stable=row.stable))
    again = replay_logs(logs, plan, candidates).rows
    for row in rows:
        today = next((other for other in again if other.identity() == row.identity()), Row())
        row.facts_needed, row.facts_kept = today.facts_needed, today.facts_kept
    return rows, True


def _imports_code(row: Row) -> bool:
    return any(is_import_path(str(name)) for one in row.pipeline for key, name in one.items() if key.lower() == "name")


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
