"""`ctx replay` in the terminal: the verdict and its command, the rows that matter, then any closer looks."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from textwrap import indent

from rich.console import Console

from ctxcli.core.transcript import Json
from ctxcli.replaying.result import CAVEAT, Replay
from ctxcli.replaying.rows import LostFact
from ctxcli.report.figures import counted, excerpt, printable
from ctxcli.report.replay_summary import Cells, Summary, summarise
from ctxcli.report.terminal import console, line_chart, table
from ctxcli.report.wording import name_of

_FEW_LINES, _FEW_CURVES = 6, 3
_DETAILS_ONLY = (">cached", ">uncached", ">peak")
_SPARE = (*_DETAILS_ONLY, ">summaries", ">sent")  # first to go when narrow
_STYLES = {"kept": "green", "shortened": "yellow", "merged": "yellow", "added": "cyan", "dropped": "red"}


def show(result: Replay, in_full: bool) -> None:
    out, summary = console(), summarise(result)
    if summary.gate:
        out.print(summary.gate, style="bold")
        _print_table(out, summary.differences)
    else:
        out.print(f"{summary.verdict}: {summary.grounds[0]}", style="bold")
        out.print(*summary.grounds[1:], sep="\n")
        if summary.command:
            out.print(f"\n  {summary.command}", soft_wrap=True)
    out.print("", *summary.about, sep="\n")
    _show_rows(out, result, summary, in_full)
    _print_table(out, summary.by_model, f"{summary.labels[result.recommendation.choice or 0]}, by model")
    if summary.cautions and not summary.gate:
        out.print("", *summary.cautions, sep="\n")
    for index in result.focus:
        if in_full:
            _print_table(out, summary.stages[index], f"The stages of {summary.labels[index]}")
        if detail := result.kept[0].played[index].detail:
            _show_turn(out, summary.labels[index], detail)
    if in_full:
        _show_curves(out, result, summary)
    if result.plan.list_lost:
        _show_lost(out, result, summary.labels)
    for title, sides in summary.answers:
        _print_table(out, [{name: side[part] for name, side in sides.items()} for part in (0, 1)], title)
    out.print(f"\n{CAVEAT}", style="dim")
    if not in_full:
        out.print("--details shows every row, each stage's work and a chart; --lost, what was forgotten.", style="dim")


def _print_table(out: Console, lines: Sequence[Cells], title: str = "", marked: int | None = None) -> None:
    if lines:
        made = table(*lines[0])
        for index, line in enumerate(lines):
            made.add_row(*line.values(), style="bold green" if index == marked else None)
        out.print(f"\n{title}" if title else "", style="bold")
        out.print(made)


def _show_rows(out: Console, result: Replay, summary: Summary, in_full: bool) -> None:
    advice, every = result.recommendation, in_full or result.plan.named
    lines = [one for at, one in enumerate(summary.lines) if every or at < _FEW_LINES or advice.choice in one.rows]
    widths = {name: max(len(name) - 1, *(len(line.cells[name]) for line in lines)) + 2 for name in lines[0].cells}
    widths["strategy"] = min(14, widths["strategy"])  # it can wrap
    for spare in _SPARE:
        if sum(widths.values()) > out.width or (spare in _DETAILS_ONLY and not in_full):
            widths.pop(spare, None)
    chosen = (at for at, line in enumerate(lines) if advice.worthwhile and advice.choice in line.rows)
    _print_table(out, [{name: line.cells[name] for name in widths} for line in lines], marked=next(chosen, None))
    marks = "".join(line.cells[""] for line in lines)
    legend = [f"{name.lstrip('>')}: {text}" for name, text in summary.meanings.items() if name in (*widths, *marks)]
    out.print(*legend, *[f"score: {summary.rule}"] * bool(summary.rule), sep="\n", style="dim")


def _show_curves(out: Console, result: Replay, summary: Summary) -> None:
    """The tokens of each request of the costliest conversation, untrimmed and under the best few rows."""
    conversation, shown = result.kept[0], [line.rows[0] for line in summary.lines[: _FEW_CURVES + 1]]
    if len(shown) > 1 and len(conversation.played[0].tokens) > 1:
        curves = {summary.labels[index]: conversation.played[index].tokens for index in shown}
        title = f"Tokens per request in {name_of(conversation.heading)}"
        limit = result.rows[shown[1]].max_tokens
        out.print()
        out.print(line_chart(curves, out.width, title=title, limit=None if limit == "auto" else limit))


def _show_lost(out: Console, result: Replay, labels: Sequence[str]) -> None:
    """Each row in focus has its own list, so that each fact has one reason."""
    for index in result.focus or [0]:
        row, turns = result.rows[index], defaultdict[tuple[str, int], list[LostFact]](list)
        found = counted(row.facts_needed, "needed fact")
        out.print(f"\n{labels[index]} loses {len(row.lost) or 'none'} of the {found} found", style="bold")
        for lost in row.lost:
            turns[lost.conversation, lost.turn].append(lost)
        for conversation, places in groupby(turns, lambda place: place[0]):
            lines = [f"\n{name_of(result.headings[conversation])} (--id {conversation})"] * (result.conversations > 1)
            for place in places:
                lines.append(f"Turn {place[1]}: {turns[place][0].question}")
                for lost in turns[place]:
                    lines.append(f"  {excerpt(lost.fact, 200)}{' (expected)' * lost.expected}: {lost.reason}")
                    if lost.source_role:
                        lines.append(f"    message {lost.source_message} ({lost.source_role}): {lost.source_text}")
            out.print(printable("\n".join(lines)), soft_wrap=True)


def _show_turn(out: Console, name: str, turn: Json) -> None:
    def about(one: Json) -> str:
        number = f"message {one['message']}, " if one["message"] else ""
        return f"{number}{one['role']}, {counted(one['tokens'], 'token')}"

    def why(one: Json) -> str:
        return printable(f" by {one['stage']}: {one['reason']}") if one["stage"] else ""

    def quote(text: str) -> None:
        out.print(indent(printable(text), "    "), soft_wrap=True)

    size = f"{turn['tokens']:,} of {turn['untrimmed_tokens']:,} tokens{'' if turn['fits'] else ', as it cannot fit'}"
    out.print(f"\nTurn {turn['turn']} with {name}: {size}", style="bold")
    out.print(f"\nDropped: {counted(len(turn['dropped']), 'message')}", style="bold")
    for reason, messages in groupby(turn["dropped"], why):
        out.print(f" {reason}", style=_STYLES["dropped"])
        for message in messages:
            out.print(f"    {about(message)}: {excerpt(message['text'], 200)}", no_wrap=True, overflow="ellipsis")
    out.print(f"\nSent: {counted(len(turn['sent']), 'message')}", style="bold")
    for message in turn["sent"]:
        out.print(f"  {about(message)}, {message['fate']}{why(message)}", style=_STYLES[message["fate"]])
        quote(message["text"])
    out.print("\nThe recorded reply", style="bold")
    quote(turn["reply"])
    lost = {one["fact"]: f"lost, as {one['reason']}" for one in turn["lost"]}
    for fact in turn["needed"]:
        out.print(f"  needed {excerpt(fact, 200)}: {lost.get(fact, 'kept')}", style="red" if fact in lost else "green")
