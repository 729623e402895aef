"""The figures and sentences that replay's terminal report, its page and `tune` share."""

import math
from collections.abc import Sequence

from ctxcli.replaying.recommendation import GOOD_RETENTION
from ctxcli.replaying.result import Replay
from ctxcli.replaying.rows import Row
from ctxcli.replaying.sampling import SAMPLED_ABOVE
from ctxcli.report.figures import counted, money
from ctxcli.report.safe import excerpt, tail

_NAMED = 3
_FEW_FACTS = 20


def share(part: float | None) -> str:
    """Rounded down, so that 100% means all."""
    return "-" if part is None else f"{math.floor(round(part * 1000, 6)) / 10:.1f}%"


def change(ratio: float) -> str:
    return f"{ratio:+.0%}" if abs(ratio) >= 0.0095 else f"{ratio:+.1%}" if abs(ratio) >= 0.0005 else "0%"


def versus(row: Row, none: Row) -> str:
    """The change in net cost, or in tokens sent where nothing has a price."""
    if none.cost_usd is None:
        return change(row.input_tokens / max(1, none.input_tokens) - 1)
    return change(row.net_cost_usd / none.cost_usd - 1) if none.cost_usd and row.net_cost_usd is not None else "-"


def against(row: Row, none: Row) -> str:
    """Such as "costs 30% less than not trimming"."""
    difference, verb = versus(row, none), "sends" if none.cost_usd is None else "costs"
    if difference in ("-", "0%"):
        return "has an unknown cost" if row.cost_usd is None and none.cost_usd else f"{verb} the same as not trimming"
    return f"{verb} {difference[1:]} {'less' if difference[0] == '-' else 'more'} than not trimming"


def mode(stable: bool) -> str:
    return "stable" if stable else "per turn"


def label(row: Row, budget: bool = True) -> str:
    if not row.trims:
        return row.name
    return f"{excerpt(row.name)} ({mode(row.stable)}{f', {row.max_tokens:,} tokens' * budget})"


def short_label(row: Row, result: Replay) -> str:
    return label(row, budget=len(result.plan.budgets) > 1)


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def model_names(result: Replay) -> str:
    return some([excerpt(m.name) + " (the default model)" * m.assumed for m in result.models.values()])


def too_small(overflows: int, requests: int) -> str:
    return f"the budget is too small, as {overflows:,} of {counted(requests, 'request')} cannot fit"


def answer(result: Replay) -> list[str]:
    """What to do, what that saves and what it keeps. The command of `recommendation.within_budget` follows these."""
    none, advice = result.rows[0], result.recommendation
    if advice.within_budget is None:
        fewest = min((row.overflows for row in result.rows[1:]), default=0)
        why = f"{too_small(fewest, none.requests)}. Raise --max-tokens" if fewest else advice.reason
        return [f"No strategy is recommended: {why}."]
    row = result.rows[advice.within_budget]
    kept = f"{share(row.retention)} of {counted(row.facts_needed, 'needed fact')} and " * bool(row.facts_needed)
    keeps = f"It keeps {kept}{share(row.user_kept)} of the user's words."
    if advice.best is not None:
        return [f"Use {label(row)}. It {saving(row, result)}.", f"{keeps} Why this one: {advice.reason}."]
    return [
        f"Trimming is not worth it at {'this budget' if len(result.plan.budgets) == 1 else 'these budgets'}: "
        f"{advice.reason}.",
        f"If requests must stay within the budget, use {label(row)}, which {against(row, none)}. {keeps}",
    ]


def saving(row: Row, result: Replay) -> str:
    none = result.rows[0]
    if none.cost_usd is None or row.net_cost_usd is None or row.net_cost_usd >= none.cost_usd:
        return against(row, none)
    is_bill = result.uses_usage and result.with_usage == result.conversations and not result.plan.model
    whole = f"the {money(none.cost_usd)} {'billed' if is_bill else 'that not trimming costs'}"
    again = f", after {money(row.refetch_cost_usd)} to fetch again what it dropped" * bool(row.refetch_cost_usd)
    return f"saves {money(none.cost_usd - row.net_cost_usd)} ({versus(row, none).lstrip('-')}) of {whole}{again}"


def heading(result: Replay) -> list[str]:
    """What was replayed, and how it was priced."""
    none, budgets, count = result.rows[0], result.plan.budgets, result.conversations
    what = tail(result.costliest[0].key[0], 60) if count == 1 else f"{count:,} conversations"
    if result.uses_usage:
        basis = "priced from recorded usage" + f" in {result.with_usage:,} of them" * (result.with_usage < count)
    else:
        basis = f"priced with {'a simulated' if result.cached else 'no'} prompt cache"
        basis += f", and not from the bill of {money(result.billed_usd)}" * bool(result.with_usage)
    estimated = "" if result.exact else " Token counts are estimates."
    lines = [f"{what}: {counted(none.requests, 'turn')} on {model_names(result)}, {basis}.{estimated}"]
    if len(result.rows) > 1:
        budget = f"Budget{'s' * (len(budgets) > 1)}: {' and '.join(f'{budget:,}' for budget in budgets)} tokens"
        if none.peak_tokens <= min(budgets):
            budget += f". Every request already fits: the largest takes {none.peak_tokens:,}"
        elif result.plan.budget_chosen:
            budget += ", chosen so that the longer requests need trimming; --max-tokens sets another"
        lines.append(f"{budget}.")
    return lines


def cautions(result: Replay) -> list[str]:
    """What else to know before acting on the answer."""
    none, advice = result.rows[0], result.recommendation
    lines = [_dearer(result)] if advice.dearer else []
    if any(row.sampled for row in result.rows):
        lines.append(
            f"Rows marked ~ are estimated from a sample of turns, as a conversation has over {SAMPLED_ABOVE} to trim. "
            "--exact trims every one."
        )
    if none.overflows:
        lines.append(f"Untrimmed, {counted(none.overflows, 'request')} would not fit the model's window.")
    if advice.within_budget is None:
        return lines
    best = result.rows[advice.within_budget]
    if best.overflows:
        lines.append(f"In {counted(best.overflows, 'request')}, what must stay is over the budget. Raise --max-tokens.")
    if unmet := best.expectations - best.expectations_met:
        lines.append(f"The best row misses {unmet:,} of your {counted(best.expectations, 'expectation')}; see --lost.")
    if 0 < none.facts_needed < _FEW_FACTS:
        facts = counted(none.facts_needed, "needed fact")
        lines.append(f"With only {facts}, the share kept is rough: add logs, or --expect.")
    if result.plan.budget_chosen and best.retention is not None and best.retention < GOOD_RETENTION:
        lines.append("A larger budget would keep more; ctx tune searches for one.")
    return lines


def _dearer(result: Replay) -> str:
    none, dearer = result.rows[0], [result.rows[index] for index in result.recommendation.dearer]
    worst = max(dearer, key=lambda row: row.net_cost_usd or 0)
    extra = (worst.net_cost_usd or 0) - (none.cost_usd or 0)
    causes = {"it pays for summaries": worst.summary_cost_usd, "it must fetch things again": worst.refetch_cost_usd}
    cause = next((name for name, usd in causes.items() if (usd or 0) >= extra), "its cuts break the prompt cache")
    fewer = change(1 - worst.input_tokens / none.input_tokens).lstrip("+")
    others = f" In all, {len(dearer)} rows send fewer and cost more." * (len(dearer) > 1)
    return f"{short_label(worst, result)} sends {fewer} fewer tokens but {against(worst, none)}, as {cause}.{others}"
