"""The phrases that the reports of `replay` and `tune` share."""

import math

from ctxcli.pricing.cache import cache_warning
from ctxcli.replaying.result import Replay
from ctxcli.replaying.rows import Figures, Row
from ctxcli.report.figures import counted
from ctxcli.report.safe import excerpt
from ctxcli.report.wording import some


def share(part: float | None) -> str:
    """Rounded down, so that 100% means all."""
    return "-" if part is None else f"{math.floor(round(part * 1000, 6)) / 10:.1f}%"


def change(ratio: float) -> str:
    return f"{ratio:+.0%}" if abs(ratio) >= 0.0095 else f"{ratio:+.1%}" if abs(ratio) >= 0.0005 else "0%"


def versus(row: Figures, none: Figures) -> str:
    """The change in net cost, or in tokens sent where there is no price."""
    if not none.cost_usd:
        return change(row.input_tokens / max(1, none.input_tokens) - 1)
    return "-" if row.net_cost_usd is None else change(row.net_cost_usd / none.cost_usd - 1)


def against(row: Figures, none: Figures) -> str:
    """Such as "costs 30% less than not trimming"."""
    difference, verb = versus(row, none), "costs" if none.cost_usd else "sends"
    if difference in ("-", "0%"):
        return "has an unknown cost" if difference == "-" else f"{verb} the same as not trimming"
    return f"{verb} {difference[1:]} {'less' if difference[0] == '-' else 'more'} than not trimming"


def mode(row: Row) -> str:
    return "stable" if row.stable else "per turn"


def budget(max_tokens: int | None) -> str:
    return f"{max_tokens:,} tokens"


def label(row: Row, with_budget: bool = True) -> str:
    if not row.trims:
        return row.name
    return f"{excerpt(row.name)} ({mode(row)}{f', {budget(row.max_tokens)}' * with_budget})"


def model_names(result: Replay) -> str:
    return some(sorted(excerpt(model.name) + " (assumed)" * model.assumed for model in result.basis.models.values()))


def dearer_models(row: Row, none: Row) -> str:
    """If there are several models, the names of those on which the row costs more than not trimming."""
    dearer = [name for name, figures in row.by_model.items() if versus(figures, none.by_model[name]).startswith("+")]
    return ", ".join(map(excerpt, dearer)) if len(row.by_model) > 1 else ""


def price_warnings(result: Replay) -> list[str]:
    """Each price or cache that is unknown or assumed."""
    models = result.basis.models.values()
    warnings = (warning for model in models for warning in (model.warning, cache_warning(result.plan.cache, model)))
    return list(dict.fromkeys(filter(None, warnings)))


def too_small(row: Row) -> str:
    return f"the budget is too small, as {row.overflows:,} of {counted(row.requests, 'request')} cannot fit"
