"""Replay's closer looks in the terminal: stages, charts, lost facts, one turn, answers and the baseline."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ctxcli.replaying.baseline import Difference
from ctxcli.replaying.result import Replay
from ctxcli.replaying.rows import LostFact, Row
from ctxcli.replaying.turn_detail import MessageDetail, TurnDetail
from ctxcli.report.curves import line_chart
from ctxcli.report.figures import counted, money
from ctxcli.report.replay_words import change, label, mode, share, short_label
from ctxcli.report.safe import excerpt, printable
from ctxcli.report.terminal import table

if TYPE_CHECKING:
    from ctxcli.replaying.answers import Comparison

_STYLES = {"kept": "green", "shortened": "yellow", "merged": "yellow", "added": "cyan", "dropped": "red"}
_CHART_WIDTH, _CHART_HEIGHT, _GAP = 24, 4, 2


def show_stages(out: Console, result: Replay, focus: Sequence[int]) -> None:
    made = table("strategy", "stage", ">removed", ">shortened", ">tokens saved", ">summaries")
    for row in (result.rows[index] for index in focus):
        for number, (name, stage) in enumerate(row.stages.items()):
            made.add_row("" if number else short_label(row, result), name, *(f"{n:,}" for n in stage))
    if made.row_count:
        out.print()
        out.print(made)


def show_curves(out: Console, result: Replay) -> None:
    """For each strategy, the tokens of each request of the costliest conversation, against the chosen budget."""
    conversation, best = result.costliest[0], result.recommendation.within_budget
    if best is None or len(conversation.played[0].tokens) < 2:
        return
    budget = result.rows[best].max_tokens
    curves = {"none": {"none": conversation.played[0].tokens}}
    for played in conversation.played:
        if played.row.max_tokens == budget:
            curves.setdefault(played.row.name, {})[mode(played.row.stable)] = played.tokens
    alike: dict[str, list[str]] = {}
    for name, series in curves.items():
        alike.setdefault(next(other for other in curves if curves[other] == series), []).append(name)
    across = max(1, min(len(alike), (out.width + _GAP) // (_CHART_WIDTH + _GAP)))
    width, charts = (out.width + _GAP) // across - _GAP, []
    for name, names in alike.items():  # they share one legend, so each has a title where its own would be
        plot = list(line_chart(curves[name], width, _CHART_HEIGHT, limit=budget).split())[-(_CHART_HEIGHT + 2) :]
        charts.append(Text("\n").join([Text(excerpt(", ".join(names), width), "bold"), *plot]))
    of = f" in the costliest, {excerpt(conversation.key[0], 40)}" if result.conversations > 1 else ""
    legend = line_chart(curves[result.rows[best].name], out.width * 2, 1, limit=budget, limit_name="budget").split()[0]
    out.print(Text.assemble("\n", (f"Tokens per request{of}", "bold"), "   ", legend))
    grid = Table.grid(padding=(0, _GAP))
    for _ in range(across):
        grid.add_column(width=width, no_wrap=True)
    for start in range(0, len(charts), across):
        grid.add_row(*charts[start : start + across])
    out.print(grid)


def source_of(lost: LostFact) -> str:
    if lost.source_role is None:
        return "no earlier message"
    return f"message {lost.source_message} ({lost.source_role}): {printable(lost.source_text)}"


def show_lost(out: Console, result: Replay) -> None:
    """A fact that several rows lost at one turn is listed once."""
    turns: dict[tuple[str, int], dict[str, list[tuple[Row, LostFact]]]] = {}
    for row in result.rows:
        for lost in row.lost:
            turns.setdefault((lost.conversation, lost.turn), {}).setdefault(lost.fact, []).append((row, lost))
    out.print("\nLost facts" if turns else "\nNo needed fact was lost.", style="bold")
    for (conversation, turn), facts in sorted(turns.items()):
        place = f"{excerpt(conversation)}, turn {turn}" if result.conversations > 1 else f"Turn {turn}"
        lines = [f"\n{place}: {printable(next(iter(facts.values()))[0][1].question)}"]
        for fact, losses in facts.items():
            first = losses[0][1]
            lines.append(f"  {excerpt(fact, 200)}{' (expected)' * first.expected}  from {source_of(first)}")
            by_stage: dict[str, list[str]] = {}
            for row, lost in losses if first.source_role else ():
                by_stage.setdefault(lost.stage, []).append(short_label(row, result))
            lines += [f"    removed by {stage} in: {', '.join(rows)}" for stage, rows in by_stage.items()]
        out.print("\n".join(lines), soft_wrap=True)


def show_turn(out: Console, name: str, view: TurnDetail) -> None:
    size = f"{view.tokens:,} of {view.untrimmed_tokens:,} tokens" + ("" if view.fits else ", untrimmed: it cannot fit")
    out.print(f"\nTurn {view.turn} with {name}: {size}", style="bold")
    out.print(f"\nDropped: {counted(len(view.dropped), 'message')}", style="bold")
    reason = None
    for line in view.dropped:
        if (line.stage, line.reason) != reason and line.stage:
            out.print(f"  by {line.stage}: {printable(line.reason or '')}", style=_STYLES["dropped"])
            reason = (line.stage, line.reason)
        out.print(f"    {_about(line)}: {excerpt(line.text, 200)}", no_wrap=True, overflow="ellipsis")
    out.print(f"\nSent: {counted(len(view.sent), 'message')}", style="bold")
    for line in view.sent:
        why = f" by {line.stage}: {printable(line.reason or '')}" if line.stage else ""
        out.print(f"  {_about(line)}, {line.fate}{why}", style=_STYLES[line.fate])
        _indented(out, line.text)
    out.print("\nThe recorded reply", style="bold")
    _indented(out, view.reply)
    lost = {one.fact: one.stage for one in view.lost}
    for fact in view.needed:
        state = f"lost ({lost[fact]})" if fact in lost else "kept"
        out.print(f"  needed {excerpt(fact, 200)}: {state}", style=_STYLES["dropped" if fact in lost else "kept"])


def _about(line: MessageDetail) -> str:
    return f"{f'message {line.message}, ' if line.message else ''}{line.role}, {counted(line.tokens, 'token')}"


def _indented(out: Console, text: str) -> None:
    if out.is_terminal:
        out.print(Padding.indent(printable(text), 4))
    else:  # unwrapped, for grep
        out.print("\n".join(f"    {line}" for line in printable(text).split("\n")), soft_wrap=True)


def show_answers(out: Console, answers: Sequence["Comparison"]) -> None:
    for one in answers:
        out.print(f"\n{excerpt(one.conversation)}, turn {one.turn}: {excerpt(one.question, 200)}", style="bold")
        made = table("untrimmed", label(Row(one.name, one.max_tokens, one.stable)))
        made.expand = True
        for column in made.columns:
            column.ratio = 1
        made.add_row(printable(one.untrimmed), printable(one.trimmed))
        made.add_row(only_here(one.only_untrimmed), only_here(one.only_trimmed), style="yellow")
        out.print(made)


def only_here(facts: Sequence[str]) -> str:
    return printable(f"Only here: {', '.join(facts) or 'nothing'}")


def difference_cells(difference: Difference) -> dict[str, str]:
    before, after = difference.before, difference.after
    was = "" if label(before) == label(after) else f", was {label(before)}"
    costs = (money(None if row.cost_usd is None else row.cost_usd / row.requests) for row in (before, after))
    return {
        "against the baseline": label(after) + was,
        ">cost a request": " → ".join(costs),
        ">change": change(difference.cost_change),
        ">facts kept": f"{share(before.retention)} → {share(after.retention)}"
        if difference.retention_change is not None
        else "not compared",
        "worse in": ", ".join(difference.worse),
    }


def show_differences(out: Console, differences: Sequence[Difference]) -> None:
    moved = [one for one in differences if one.cost_change or one.retention_change or one.worse]
    worse = sum(bool(difference.worse) for difference in differences)
    out.print(f"Failed: {counted(worse, 'row')} worse than the tolerance allows." if worse else "Passed.", style="bold")
    if moved:
        made = table(*difference_cells(moved[0]))
        for difference in moved:
            made.add_row(*difference_cells(difference).values(), style="red" if difference.worse else None)
        out.print(made)
    if same := len(differences) - len(moved):
        out.print(f"Unchanged from the baseline: {counted(same, 'row')}.")
