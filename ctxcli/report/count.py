"""The summary of `ctx count` in a terminal."""

from collections.abc import Sequence
from itertools import accumulate
from math import ceil

from rich.cells import cell_len
from rich.columns import Columns
from rich.console import Console
from rich.text import Text

from ctxcli.counting.result import Count, Turn
from ctxcli.report.count_summary import Row, Summary, Table, facts_of, source_of
from ctxcli.report.figures import decimals, excerpt, money, number, percent, seconds, signed
from ctxcli.report.terminal import LABEL_WIDTH, labelled, line_chart, table

_MOST_TURNS, _GROUPED_ROWS = 40, 25  # beyond the first, a row stands for several turns
_MOST_LARGE = 3
_SHORTEST_TITLE = 20
_FEWEST_TO_CHART = 4
_SIDE_BY_SIDE = 100  # terminal columns
_SHORTEST_BAR, _LONGEST_BAR = 6, 24
_NAME_SHARE = 0.55  # of the width; columns of figures give way until a name has that much
_STYLES = {"bad": "red", "marked": "yellow", "total": "bold"}
_OPTIONAL_COLUMNS = (  # the most useful first
    {"New input", "Cache read", "Cache write", "Output", "Other"},
    *({name} for name in ("Total", "Growth", "Requests", "Peak", "Resent", "Latency", "Cached")),
)


def print_count(out: Console, summary: Summary) -> None:
    if not (summary.tables or summary.costliest):
        return
    out.print(Text.assemble((summary.title, "bold"), f": {summary.subtitle}"), end="\n\n")
    if not summary.tables:
        _print_conversation(out, summary.costliest[0])
        return
    _print_table(out, summary.tables[0])
    if summary.facts and summary.tables[0].id != "models":
        out.print()
        _print_facts(out, dict(summary.facts))


def _print_facts(out: Console, facts: dict[str, str]) -> None:
    is_over = facts.get("Window", "").startswith(("overflowed", "the next"))
    out.print(labelled({name: Text(text, "red" * (is_over and name == "Window")) for name, text in facts.items()}))


def _print_table(out: Console, shown: Table) -> None:
    """Shows the optional columns that fit, and draws bars in any room that is left."""
    widths = {}
    for heading in shown.headings:
        lines = [line for row in shown.rows for line in row.cells[heading].split("\n")]
        widths[heading] = 2 + max(map(cell_len, (*heading.lstrip(">").split(), *lines)))
    left_out = {name for names in _OPTIONAL_COLUMNS for name in names}
    for names in _OPTIONAL_COLUMNS:
        tried = [width for heading, width in widths.items() if heading[1:] not in left_out - names]
        if sum(min(width, _NAME_SHARE * out.width) for width in tried) - 2 <= out.width:
            left_out -= names
    widths = {heading: width for heading, width in widths.items() if heading[1:] not in left_out}
    spare = out.width + 2 - sum(widths.values())
    room = min(_LONGEST_BAR, spare - 2) if shown.highest_cost else 0
    has_bars = room >= _SHORTEST_BAR
    made = table(*(name.replace(" ", "\n") for name in widths), *[""] * has_bars)
    for row in shown.rows:
        cells = [_cell(row.cells[name], width - 2 + spare) for name, width in widths.items()]
        if has_bars and row.cost:
            cells.append(_bar(row.cost.total / shown.highest_cost * room, out))
        made.add_row(*cells, style=_STYLES.get(row.style))
    out.print(made)
    for note in shown.notes:
        out.print(note, style="dim")


def _cell(text: str, width: int) -> Text:
    """A title that has a remark below it keeps to one line."""
    title, has_remark, remark = text.partition("\n")
    cell = Text(title)
    if has_remark:
        cell.truncate(max(width, _SHORTEST_TITLE), overflow="ellipsis")
        cell.append(f"\n{remark}", "dim")
    return cell


def _bar(length: float, out: Console) -> Text:
    if out.options.ascii_only:
        return Text("#" * round(length))
    full, eighths = divmod(max(round(length * 8), length > 0), 8)
    return Text("█" * full + " ▏▎▍▌▋▊▉"[eighths].strip(), "cyan")


def _print_conversation(out: Console, count: Count) -> None:
    if count.turns:
        _print_table(out, _turn_table(count))
        out.print()
    if len(count.turns) >= _FEWEST_TO_CHART:
        width = min(out.width // 2 - 2, 70) if out.width >= _SIDE_BY_SIDE else out.width
        sent = {"sent": [turn.usage.input_tokens for turn in count.turns]}
        charts = [line_chart(sent, width, 7, "Tokens sent", count.model.max_input, "window")]
        if count.totals.cost_usd:
            spent = {"cost": list(accumulate(turn.cost_usd or 0 for turn in count.turns))}
            charts.append(line_chart(spent, width, 7, "Cumulative cost", label=money))
        out.print(Columns(charts, padding=(1, 3)))
        out.print()
    largest = []
    for large in count.largest[:_MOST_LARGE]:
        place = f"at turn {large.turn:,}" if large.turn else "not yet sent"
        line = Text(f"{number(large.tokens)} {place}: {source_of(large)}: {excerpt(large.start, 100)}")
        line.truncate(out.width - LABEL_WIDTH, overflow="ellipsis")
        largest.append(line.plain)
    _print_facts(out, facts_of(count) | {"Largest": "\n".join(largest)})


def _turn_table(count: Count) -> Table:
    groups, limit, rows = _grouped(count.turns), count.model.max_input, []
    costs = [sum(turn.cost_usd or 0 for turn in group) for group in groups]
    places, is_priced = decimals(sorted(costs)[len(costs) // 2]), count.totals.cost_usd is not None
    before = 0
    for group, cost, so_far in zip(groups, costs, accumulate(costs), strict=True):
        sent = [turn.usage.input_tokens for turn in group]
        waits = [turn.latency for turn in group if turn.latency is not None]
        numbers = f"{group[0].number}-{group[-1].number}" if group[1:] else str(group[0].number)
        cached = sum(turn.usage.cache_read for turn in group)
        cells = {
            ">Turn": "* " * any(turn.restarted for turn in group) + numbers,
            ">Sent": number(max(sent)),
            ">Growth": signed(sent[-1] - before),
            ">Output": number(sum(turn.usage.output_tokens for turn in group)),
            ">Resent": percent(sum(turn.resent for turn in group), sum(sent)),
            ">Cached": percent(cached, sum(sent)) if count.totals.cached_tokens else "",
            ">Window": percent(max(sent), limit) if limit else "",
            ">Cost": money(cost, places) if is_priced else "",
            ">Total": money(so_far, places) if is_priced else "",
            ">Latency": seconds(sum(waits) / len(waits)) if waits else "",
        }
        rows.append(Row(cells, style="bad" if limit and max(sent) > limit else ""))
        before = sent[-1]
    notes = {
        "Each row sums several turns; Sent and Window are their largest. --csv has them all.": count.turns[len(rows) :],
        "* marks a compaction or a rewind.": any(turn.restarted for turn in count.turns),
    }
    return Table("turns", "Turns", rows, list(filter(notes.get, notes)))


def _grouped(turns: Sequence[Turn]) -> list[list[Turn]]:
    """Runs of a round number of turns. A restarted context starts a row, unless that would make too many."""
    sizes = (step * 10**power for power in range(12) for step in (1, 2, 5))
    size = 1 if len(turns) <= _MOST_TURNS else next(s for s in sizes if ceil(len(turns) / s) <= _GROUPED_ROWS)
    split = sum(turn.restarted for turn in turns) <= _MOST_TURNS - _GROUPED_ROWS
    groups: list[list[Turn]] = []
    for index, turn in enumerate(turns):
        if index % size == 0 or (split and turn.restarted):
            groups.append([])
        groups[-1].append(turn)
    return groups
