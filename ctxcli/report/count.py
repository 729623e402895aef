"""One conversation's count: a table of turns, two curves and a verdict."""

from collections.abc import Sequence
from itertools import accumulate, zip_longest
from math import ceil

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ctxcli.counting.result import Count, Turn
from ctxcli.report.count_verdict import verdict
from ctxcli.report.curves import line_chart
from ctxcli.report.figures import counted, decimals, money, number, percent, price, seconds, signed
from ctxcli.report.safe import printable
from ctxcli.report.terminal import table

_MOST_ROWS = 40  # beyond this, a row stands for several turns
_GROUPED_ROWS = 20
_FEWEST_TO_CHART = 4
_SIDE_BY_SIDE = 100  # terminal columns
_LEAST_NEEDED_FIRST = ("Cached", "Latency", "Resent", "Growth", "Output", "Total")


def print_count(out: Console, count: Count) -> None:
    model = f"{count.model.name} (assumed; set it with --model)" if count.model.assumed else count.model.name
    facts = f"{printable(model)}, {counted(count.messages, 'message')}, {counted(len(count.turns), 'turn')}"
    out.print(Text.assemble((printable(count.id), "bold"), f": {facts}"), end="\n\n")
    if count.turns:
        groups = _groups(count.turns)
        out.print(_turn_table(count, groups, out.width))
        if len(groups) < len(count.turns):
            out.print(
                "Each row sums several turns; Sent and Window are their largest. --csv has them all.", style="dim"
            )
        out.print()
    if len(count.turns) >= _FEWEST_TO_CHART:
        out.print(_curves(count, out.width), end="\n\n")
    out.print(verdict(count, out.width))


def _groups(turns: Sequence[Turn]) -> list[list[Turn]]:
    """Runs of a round number of turns. A restarted context starts a row, unless that would make too many."""
    sizes = (step * 10**power for power in range(12) for step in (1, 2, 5))
    size = 1 if len(turns) <= _MOST_ROWS else next(s for s in sizes if ceil(len(turns) / s) <= _GROUPED_ROWS + 5)
    split = sum(turn.restarted for turn in turns) <= _MOST_ROWS - _GROUPED_ROWS
    groups: list[list[Turn]] = []
    for index, turn in enumerate(turns):
        if index % size == 0 or (split and turn.restarted):
            groups.append([])
        groups[-1].append(turn)
    return groups


def _turn_table(count: Count, groups: list[list[Turn]], width: int) -> Table:
    limit = count.model.max_input
    sent = [[turn.usage.input_tokens for turn in group] for group in groups]
    ends = [0, *(sizes[-1] for sizes in sent)]
    columns = {
        "Turn": [_span(group) for group in groups],
        "Sent": [number(max(sizes)) for sizes in sent],
        "Growth": [signed(sizes[-1] - before) for sizes, before in zip(sent, ends, strict=False)],
        "Output": [number(sum(turn.usage.output_tokens for turn in group)) for group in groups],
        "Resent": [percent(sum(t.resent for t in g), sum(sizes)) for g, sizes in zip(groups, sent, strict=True)],
    }
    if count.totals.cached_tokens:
        cached = [sum(turn.usage.cache_read for turn in group) for group in groups]
        columns["Cached"] = [percent(read, sum(sizes)) for read, sizes in zip(cached, sent, strict=True)]
    if limit:
        columns["Window"] = [percent(max(sizes), limit) for sizes in sent]
    if count.totals.cost_usd is not None:
        costs = [sum(turn.cost_usd or 0 for turn in group) for group in groups]
        places = decimals(sorted(costs)[len(costs) // 2])
        columns["Cost"] = [money(cost, places) for cost in costs]
        columns["Total"] = [money(total, places) for total in accumulate(costs)]
    waits = [[turn.latency for turn in group if turn.latency is not None] for group in groups]
    if any(waits):
        columns["Latency"] = [seconds(sum(wait) / len(wait)) if wait else "-" for wait in waits]
    for name in _LEAST_NEEDED_FIRST:
        if sum(2 + max(map(len, (heading, *cells))) for heading, cells in columns.items()) - 2 > width:
            columns.pop(name, None)
    made = table(*(f">{heading}" for heading in columns))
    for sizes, *cells in zip(sent, *columns.values(), strict=True):
        made.add_row(*cells, style="red" if limit and max(sizes) > limit else None)
    return made


def _span(group: list[Turn]) -> str:
    first, last = group[0], group[-1]
    mark = "* " if any(turn.restarted for turn in group) else ""
    return f"{mark}{first.number}" if first is last else f"{mark}{first.number}-{last.number}"


def _curves(count: Count, width: int) -> Text:
    priced = bool(count.totals.cost_usd)
    beside = priced and width >= _SIDE_BY_SIDE
    each = min(width // 2 - 2, 70) if beside else min(width, _SIDE_BY_SIDE)
    height = 8 if beside else 6
    sent = {"sent": [turn.usage.input_tokens for turn in count.turns]}
    tokens = line_chart(sent, each, height, "Tokens sent", count.model.max_input, "window")
    if not priced:
        return tokens
    spent = {"cost": list(accumulate(turn.cost_usd or 0 for turn in count.turns))}
    cost = line_chart(spent, each, height, "Cumulative cost", label=price)
    if not beside:
        return Text("\n\n").join([tokens, cost])
    pairs = zip_longest(tokens.split(), cost.split(), fillvalue=Text())
    return Text("\n").join(Text.assemble(left, " " * (each + 4 - left.cell_len), right) for left, right in pairs)
