"""All that a replay's report says, as text that the terminal and the page only lay out. `tune` shares its phrases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ctxcli.replaying.baseline import Difference
from ctxcli.replaying.costs import unlogged_prompt
from ctxcli.replaying.plan import MaxTokens
from ctxcli.replaying.result import Replay
from ctxcli.replaying.rows import Figures, Row
from ctxcli.report.figures import counted, decimals, excerpt, money, printable
from ctxcli.report.wording import name_of, some

Cells = dict[str, str]  # one line of a table, by heading; a heading that starts with ">" is of figures
Answer = tuple[str, dict[str, tuple[str, str]]]  # a title; and for each side, its text and the facts only it has

_FEW_FACTS, _GOOD_RETENTION = 20, 0.9
_MEANINGS = {
    "cuts": "stable cuts seldom and keeps the prompt cache; per turn cuts at every request",
    ">net cost": "with fetching again what an agent needed and lacked",
    ">facts kept": "of the values, names and details that a reply took from earlier messages",
    ">user kept": "of the user's earlier words, in trimmed requests",
    ">over": "requests that do not fit",
    ">sent": "input tokens in all",
    ">peak": "the largest request",
    ">uncached": "the cost with no prompt cache",
    "!": "it sends fewer tokens than none, but costs no less",
    "~": "estimated from a sample of turns; --exact trims every one",
}


class TableLine(NamedTuple):
    """Rows that did just the same share a line of the table."""

    rows: list[int]
    cells: Cells


@dataclass(frozen=True)
class Summary:
    verdict: str
    grounds: list[str]  # what the choice saves, keeps and forgets
    rule: str
    command: str
    about: list[str]  # what was replayed, and how it was priced
    cautions: list[str]
    labels: list[str]  # of each row
    lines: list[TableLine]  # no trimming, then from the best score down
    meanings: dict[str, str]  # of marks and headings
    by_model: list[Cells]  # of the choice, if there are several models
    stages: list[list[Cells]]  # of each row
    gate: str  # the outcome against a baseline
    differences: list[Cells]
    answers: list[Answer]


def summarise(result: Replay) -> Summary:
    rows, advice = result.rows, result.recommendation
    best = None if advice.choice is None else rows[advice.choice]
    labels = [label(row, len(result.plan.budgets) > 1) for row in rows]
    verdict, *grounds = _verdict(result, best)
    worse = sum(bool(difference.worse) for difference in result.differences or ())
    gate = f"Failed: {counted(worse, 'row')} worse than the baseline allows." if worse else "Passed."
    moved = [one for one in result.differences or () if one.cost_change or one.retention_change or one.worse]
    spent = "cost" if advice.priced else "tokens sent"
    return Summary(
        verdict,
        grounds,
        advice.rule if best else "",
        printable(result.command(best)) if best else "",
        _about(result),
        _cautions(result, best),
        labels,
        _lines(result),
        {"*": f"no other row beats it on both {spent} and facts kept", **_MEANINGS},
        _by_model(best, rows[0]) if best and len(result.basis.models) > 1 else [],
        list(map(_stages, rows)),
        gate if result.differences else "",
        list(map(_difference, moved)),
        _answers(result),
    )


def _verdict(result: Replay, best: Row | None) -> list[str]:
    """What to do, and then why."""
    none, advice = result.rows[0], result.recommendation
    if best is None:
        least = min(result.rows[1:], key=lambda row: row.overflows, default=None)
        return [
            "No strategy is recommended",
            f"{too_small(least)}. Raise --max-tokens." if least else "none was tried.",
        ]
    lost, found = best.facts_needed - best.facts_kept, f"{counted(best.facts_needed, 'needed fact')} found"
    forgets = f"loses {'about ' * (best.sampled and lost > 0)}{f'{lost:,}' if lost else 'none'} of the {found}"
    keeps = f"It {forgets}, and keeps" if best.facts_needed else "No reply needed an earlier fact. It keeps"
    rest = [f"{keeps} {share(best.user_kept)} of the user's words."]
    if advice.runner_up is not None:
        other = result.rows[advice.runner_up]
        kept = f"{share(other.retention)} of the facts and " * bool(other.facts_needed)
        figures = f"{label(other)}, which {against(other, none)} and keeps {kept}{share(other.user_kept)} of the words"
        rest.append(f"A close second is {figures if other.trims else 'not trimming'}.")
    if advice.worthwhile:
        forced = " Untrimmed requests do not fit the window." * advice.forced(best)
        return [f"Use {label(best)}", f"it {_saving(best, result)}.{forced}", *rest]
    verdict = f"Trimming is not worth it at {'this budget' if len(result.plan.budgets) == 1 else 'these budgets'}"
    fallback = f"If requests must stay within the budget, use {label(best)}, which {against(best, none)}."
    return [verdict, f"{advice.reason}.", fallback, *rest]


def _saving(row: Row, result: Replay) -> str:
    none = result.rows[0]
    if none.cost_usd is None or row.net_cost_usd is None or row.net_cost_usd >= none.cost_usd:
        return against(row, none)
    is_bill = result.basis.uses_usage and result.basis.with_usage == result.conversations and not result.plan.model
    is_bill &= not result.basis.guesses_cache
    whole = f"the {money(none.cost_usd)} {'billed' if is_bill else 'that not trimming costs'}"
    again = f", after {money(row.refetch_cost_usd)} to fetch again what it dropped" * bool(row.refetch_cost_usd)
    return f"saves {money(none.cost_usd - row.net_cost_usd)} ({versus(row, none).lstrip('-')}) of {whole}{again}"


def _about(result: Replay) -> list[str]:
    none, budgets, count = result.rows[0], result.plan.budgets, result.conversations
    what, basis = name_of(result.kept[0].heading) if count == 1 else f"{count:,} conversations", result.basis
    if basis.uses_usage:
        priced = "from recorded usage" + f" in {basis.with_usage:,} of them" * (basis.with_usage < count)
        priced += ", with a simulated prompt cache" * basis.guesses_cache
    else:
        priced = f"with {'a simulated' if basis.cached else 'no'} prompt cache"
        priced += f", and not from the bill of {money(basis.billed_usd)}" * bool(basis.with_usage)
    estimated = "" if basis.exact else " Token counts are estimates."
    limit = f"Budget{'s' * (len(budgets) > 1)}: {' and '.join(map(budget, budgets))}".replace("auto budget", "auto")
    if not any(row.trimmed_requests or row.overflows for row in result.rows):
        why = "No cut would pay" if "auto" in budgets else "Every request already fits"
        limit += f". {why}: the largest request takes {none.peak_tokens:,} tokens"
    elif result.plan.budget_chosen:
        limit += ", chosen so that the longer requests need trimming; --max-tokens sets another"
    heading = f"{what}: {counted(none.requests, 'turn')} on {model_names(result)}, priced {priced}.{estimated}"
    return [heading, f"{limit}."] if result.rows[1:] else [heading]


def _cautions(result: Replay, best: Row | None) -> list[str]:
    """What else to know before acting on the verdict."""
    none, dearer = result.rows[0], [result.rows[index] for index in result.recommendation.dearer]
    lines = [_dearer(max(dearer, key=lambda row: row.net_cost_usd or 0), none)] if dearer else []
    if none.overflows:
        lines.append(f"Untrimmed, {counted(none.overflows, 'request')} would not fit the model's window.")
    if best is None:
        return lines
    if models := dearer_models(best, none):
        lines.insert(0, f"{label(best)} costs more than not trimming on {models}.")
    if (prompt := unlogged_prompt(result.basis)) and isinstance(best.max_tokens, int):
        cause = f"The bills include about {prompt:,} tokens of prompt that the logs lack"
        lines.append(f"{cause}, so give ctx serve, ctx run or a Trimmer a budget of {best.max_tokens + prompt:,}.")
    if best.sampled:
        lines.append(f"The figures of {label(best)} are {_MEANINGS['~']}.")
    if best.overflows:
        lines.append(f"In {counted(best.overflows, 'request')}, what must stay is over the budget. Raise --max-tokens.")
    if best.unmet:
        lines.append(f"It misses {best.unmet:,} of your {counted(best.expectations, 'expectation')}; see --lost.")
    if 0 < none.facts_needed < _FEW_FACTS:
        lines.append(f"With only {counted(none.facts_needed, 'fact')}, the share kept is rough: add logs, or --expect.")
    if result.plan.budget_chosen and best.retention is not None and best.retention < _GOOD_RETENTION:
        lines.append("A larger budget would keep more; ctx tune searches for one.")
    return lines


def _dearer(row: Row, none: Row) -> str:
    extra = (row.net_cost_usd or 0) - (none.cost_usd or 0)
    causes = {"it pays for summaries": row.summary_cost_usd, "it must fetch things again": row.refetch_cost_usd}
    cause = next((name for name, usd in causes.items() if (usd or 0) >= extra), "its cuts break the prompt cache")
    fewer = change(1 - row.input_tokens / none.input_tokens).lstrip("+")
    return f"{label(row)} sends {fewer} fewer tokens but {against(row, none)}, as {cause}."


def _lines(result: Replay) -> list[TableLine]:
    rows, score = result.rows, result.recommendation.score
    alike: dict[tuple[object, ...], list[int]] = {}
    for index in sorted(range(1, len(rows)), key=lambda index: score(rows[index])):
        figures = rows[index].figures() | {"name": None, "user_kept": rows[index].user_kept}
        alike.setdefault(tuple(figures.values()), []).append(index)
    return [TableLine(line, _cells(result, line)) for line in ([0], *alike.values())]


def _cells(result: Replay, line: Sequence[int]) -> Cells:
    rows, advice = result.rows, result.recommendation
    row, none = rows[line[0]], rows[0]
    places, refetches = decimals(min(one.cost_usd or 0 for one in rows)), any(one.refetch_cost_usd for one in rows)
    columns = (  # each with whether it is needed
        ("", "*" * (line[0] in advice.unbeaten) + "!" * (line[0] in advice.dearer) + "~" * row.sampled, True),
        ("strategy", ", ".join(excerpt(rows[index].name) for index in line), True),
        ("cuts", mode(row) * row.trims, True),
        (">budget", budget(row.max_tokens).split()[0] if row.trims else "", len(result.plan.budgets) > 1),
        (">net cost" if refetches else ">cost", money(row.net_cost_usd, places), True),
        (">vs none", versus(row, none) * row.trims, True),
        (">facts kept", share(row.retention), True),
        (">user kept", share(row.user_kept), True),
        (">score", f"{100 * advice.score(row):.1f}", True),
        (">expected", f"{row.expectations_met:,}/{row.expectations:,}", none.expectations),
        (">over", f"{row.overflows:,}", any(one.overflows for one in rows)),
        (">summaries", money(row.summary_cost_usd) * bool(row.summary_calls), any(one.summary_calls for one in rows)),
        (">sent", f"{row.input_tokens:,}", True),
        (">cost", money(row.cost_usd, places), refetches),
        (">peak", f"{row.peak_tokens:,}", True),
        (">uncached", money(row.uncached_cost_usd, places), result.basis.cached and none.cost_usd),
        (">cached", f"{row.cached_tokens / max(1, row.input_tokens):.0%}", result.basis.cached),
    )
    return {heading: text for heading, text, needed in columns if needed}


def _by_model(row: Row, none: Row) -> list[Cells]:
    return [
        {
            "model": excerpt(name),
            ">trimmed": money(row.by_model[name].net_cost_usd),
            ">vs none": versus(row.by_model[name], untrimmed),
            ">untrimmed": money(untrimmed.cost_usd),
            ">facts kept": share(row.by_model[name].retention),
            ">user kept": share(row.by_model[name].user_kept),
            ">turns": f"{untrimmed.requests:,}",
        }
        for name, untrimmed in sorted(none.by_model.items(), key=lambda pair: -(pair[1].cost_usd or 0))
    ]


def _stages(row: Row) -> list[Cells]:
    headings = (">messages removed", ">shortened", ">tokens saved", ">summaries")
    return [
        {"stage": excerpt(name)} | {heading: f"{amount:,}" for heading, amount in zip(headings, stage, strict=True)}
        for name, stage in row.stages.items()
    ]


def _difference(difference: Difference) -> Cells:
    before, after = difference.before, difference.after
    costs = (money(None if row.cost_usd is None else row.cost_usd / row.requests) for row in (before, after))
    return {
        "against the baseline": label(after) + f", was {label(before)}" * (label(before) != label(after)),
        ">cost a request": " → ".join(costs),
        ">change": change(difference.cost_change),
        ">facts kept": f"{share(before.retention)} → {share(after.retention)}",
        "worse in": ", ".join(difference.worse),
    }


def _answers(result: Replay) -> list[Answer]:
    def side(text: str, facts: Sequence[str]) -> tuple[str, str]:
        return printable(text), printable(f"Only here: {', '.join(facts) or 'nothing'}")

    return [
        (
            f"{name_of(result.headings[one.conversation])}, turn {one.turn}: {excerpt(one.question, 200)}",
            {
                "untrimmed": side(one.untrimmed, one.only_untrimmed),
                label(Row(one.name, one.max_tokens, one.stable)): side(one.trimmed, one.only_trimmed),
            },
        )
        for one in result.answers or ()
    ]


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


def budget(max_tokens: MaxTokens | None) -> str:
    return "auto budget" if max_tokens == "auto" else f"{max_tokens:,} tokens"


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


def too_small(row: Row) -> str:
    return f"the budget is too small, as {row.overflows:,} of {counted(row.requests, 'request')} cannot fit"
