"""`ctx replay` in the terminal: the answer and its command, then the rows that matter."""

from collections.abc import Sequence

from rich.table import Table

from ctxcli.replaying.recommendation import expense
from ctxcli.replaying.result import CAVEAT, Replay
from ctxcli.report import replay_details as details
from ctxcli.report.figures import decimals, money
from ctxcli.report.replay_words import answer, cautions, heading, mode, share, short_label, versus
from ctxcli.report.safe import excerpt, printable
from ctxcli.report.terminal import console, table

_FEW_LINES = 6
_DETAILS_ONLY = (">cached", ">uncached", ">peak", ">facts")
_SPARE = (">cached", ">facts", ">uncached", ">summaries", ">peak", ">sent", ">net cost")  # first to go when narrow
_MEANINGS = {
    "cuts": "stable cuts seldom and keeps the prompt cache; per turn cuts at every request",
    ">net cost": "with fetching again what an agent needed and lacked",
    ">facts kept": "of the values and names that a reply used from earlier messages",
    ">user kept": "of the user's earlier words, in trimmed requests",
    ">over": "requests that do not fit",
}


def show(result: Replay, focus: Sequence[int], named: bool, in_full: bool) -> None:
    """`focus` are the rows that get a closer look, and `named` says that the user chose the strategies."""
    out, advice = console(), result.recommendation
    if result.differences:
        details.show_differences(out, result.differences)
    else:
        for number, line in enumerate(answer(result)):
            out.print(line, style=None if number else "bold")
        if advice.within_budget is not None:
            out.print(f"\n  {printable(result.command(result.rows[advice.within_budget]))}", soft_wrap=True)
    out.print("\n" + "\n".join(heading(result)) + "\n")
    every = lines_of(result)
    lines = every if in_full or named else _few(result, every)
    made, columns = _table(result, lines, out.width, in_full)
    out.print(made)
    out.print(legend(result, lines, columns), style="dim")
    if notes := [] if result.differences else cautions(result):
        out.print("\n" + "\n".join(notes))
    if in_full:
        details.show_stages(out, result, focus)
        details.show_curves(out, result)
    for index, turn in result.turns.items():
        details.show_turn(out, short_label(result.rows[index], result), turn)
    if result.plan.list_lost:
        details.show_lost(out, result)
    details.show_answers(out, result.answers or ())
    out.print(f"\n{CAVEAT}", style="dim")
    if not in_full:
        rows = f"all {len(result.rows)} rows, " * (len(lines) < len(every))
        out.print(f"--details shows {rows}each stage's work and charts; --lost, what was forgotten.", style="dim")


def lines_of(result: Replay) -> list[list[int]]:
    """No trimming, then the rest from the cheapest up. Strategies that did just the same share a line."""
    rows, spent = result.rows, expense(result.rows)
    alike: dict[tuple[object, ...], list[int]] = {}
    for index in sorted(range(1, len(rows)), key=lambda index: (spent(rows[index]), -rows[index].facts_kept)):
        figures = rows[index].figures() | {"name": None, "user_kept": rows[index].user_kept}
        alike.setdefault(tuple(figures.values()), []).append(index)
    return [[0], *alike.values()]


def _few(result: Replay, lines: list[list[int]]) -> list[list[int]]:
    """No trimming, the choice, the cheapest, those that keep most, other unbeaten rows, and then their rivals."""
    rows, advice, trimming = result.rows, result.recommendation, [index for line in lines[1:] for index in line]
    wanted = [0, advice.within_budget, *trimming[:1]]
    wanted += [max(trimming, key=lambda i: getattr(rows[i], n), default=0) for n in ("facts_kept", "user_kept")]
    wanted += sorted(advice.unbeaten, key=lambda index: -rows[index].facts_kept)
    numbers = dict.fromkeys(number for index in wanted + trimming for number, line in enumerate(lines) if index in line)
    return [lines[number] for number in sorted(list(numbers)[:_FEW_LINES])]


def cells(result: Replay, line: Sequence[int]) -> dict[str, str]:
    """A line of the table, by heading. A heading that starts with ">" is of figures."""
    rows, advice = result.rows, result.recommendation
    row, none = rows[line[0]], rows[0]
    places = decimals(min(other.cost_usd or 0 for other in rows))
    made = {
        "": "*" * (line[0] in advice.unbeaten) + "!" * (line[0] in advice.dearer) + "~" * row.sampled,
        "strategy": ", ".join(excerpt(rows[index].name) for index in line),
        "cuts": mode(row.stable) if row.trims else "",
        ">budget": f"{row.max_tokens:,}" if row.trims else "",
        ">sent": f"{row.input_tokens:,}",
        ">cached": f"{row.cached_tokens / max(1, row.input_tokens):.0%}",
        ">uncached": money(row.uncached_cost_usd, places),
        ">summaries": money(row.summary_cost_usd) if row.summary_calls else "",
        ">cost": money(row.cost_usd, places),
        ">net cost": money(row.net_cost_usd, places),
        ">vs none": versus(row, none) if row.trims else "",
        ">peak": f"{row.peak_tokens:,}",
        ">over": f"{row.overflows:,}",
        ">facts": f"{row.facts_kept:,}/{row.facts_needed:,}",
        ">facts kept": share(row.retention),
        ">user kept": share(row.user_kept),
        ">expected": f"{row.expectations_met:,}/{row.expectations:,}",
    }
    needless = {
        ">budget": len(result.plan.budgets) < 2,
        ">cached": not result.cached,
        ">uncached": not result.cached or none.cost_usd is None,
        ">summaries": not any(other.summary_calls for other in rows),
        ">net cost": not any(other.refetch_cost_usd for other in rows),
        ">over": not any(other.overflows for other in rows),
        ">expected": not none.expectations,
    }
    return {name: text for name, text in made.items() if not needless.get(name)}


def _table(result: Replay, lines: Sequence[list[int]], width: int, in_full: bool) -> tuple[Table, list[str]]:
    """The table, and the columns that it had room for."""
    texts = [cells(result, line) for line in lines]
    columns = [name for name in texts[0] if in_full or name not in _DETAILS_ONLY]
    widths = {name: max(len(name.lstrip(">")), *(len(text[name]) for text in texts)) for name in columns}
    widths["strategy"] = max(8, min(20, max(len(word) for text in texts for word in text["strategy"].split())))
    for spare in _SPARE:
        if spare in columns and sum(widths[name] + 2 for name in columns) - 2 > width:
            columns.remove(spare)
    made = table(*columns)
    made.columns[0].no_wrap = made.columns[2].no_wrap = True
    for line, text in zip(lines, texts, strict=True):
        chosen = result.recommendation.best in line
        made.add_row(*(text[name] for name in columns), style="bold green" if chosen else None)
    return made, columns


def legend(result: Replay, lines: Sequence[list[int]], columns: Sequence[str]) -> str:
    """What the marks of these lines, and these columns, mean."""
    spent = "cost" if result.recommendation.priced else "tokens sent"
    marks = {"*": f"no other row beats it on both {spent} and facts kept"}
    marks |= {"!": "it sends fewer tokens than none, but costs more", "~": "estimated from a sample of turns"}
    used = "".join(cells(result, line)[""] for line in lines)
    explained = [f"{mark} {meaning}" for mark, meaning in marks.items() if mark in used]
    return "\n".join(explained + [f"{name.lstrip('>')}: {_MEANINGS[name]}" for name in columns if name in _MEANINGS])
