"""Spend by group: a table with a bar for each row."""

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ctxcli.counting.groups import TIME_KEYS, Groups, Spend
from ctxcli.report.figures import counted, decimals, money, number, percent, short
from ctxcli.report.safe import printable, tail
from ctxcli.report.terminal import table
from ctxcli.report.wording import COST_PARTS

_MOST_ROWS = 40  # of a ranking; a series in time is shown whole
_PARTS = tuple(part.capitalize().replace(" ", "\n") for part in COST_PARTS)
_LEAST_NEEDED_FIRST = (("Sent",), ("Cached",), ("Requests",), _PARTS)
_SHORTEST_BAR, _LONGEST_BAR, _SHORTEST_NAME = 6, 24, 20


def print_groups(out: Console, groups: Groups) -> None:
    rows, total = groups.rows(), groups.total
    shown = rows if groups.keys[0] in TIME_KEYS else rows[:_MOST_ROWS]
    spends = [*(spend for _, spend in shown), total]
    columns = figure_columns(spends)
    names = [[printable(value) if value else "(none)" for value in group] for group, _ in shown]
    widths = [max([len(key), *(cell_len(row[index]) for row in names)]) for index, key in enumerate(groups.keys)]

    def room() -> int:
        figures = sum(2 + max(map(len, (*heading.split(), *cells))) for heading, cells in columns.items())
        return out.width - figures - 2 * len(widths)

    for headings in _LEAST_NEEDED_FIRST:
        if room() < sum(min(width, _SHORTEST_NAME) for width in widths) + _SHORTEST_BAR:
            columns = {heading: cells for heading, cells in columns.items() if heading not in headings}
    while sum(widths) > max(room() - _SHORTEST_BAR, 10 * len(widths)):
        widths[widths.index(max(widths))] -= 1
    bar = max(0, min(_LONGEST_BAR, room() - sum(widths)))
    most = max((spend.cost.total for _, spend in shown), default=0)
    made = table(*(key.capitalize() for key in groups.keys), *(f">{heading}" for heading in columns), "")
    *figures, sums = zip(*columns.values(), strict=True)
    for row, cells, spend in zip(names, figures, spends, strict=False):
        made.add_row(*map(tail, row, widths), *cells, _bar(spend.cost.total / (most or 1) * bar, out))
    made.add_row("Total", *[""] * (len(widths) - 1), *sums, style="bold")
    out.print(made)
    for note in footnotes(groups, left_out=len(rows) - len(shown)):
        out.print(note, style="dim")


def footnotes(groups: Groups, left_out: int) -> list[str]:
    total, which = groups.total, "earlier" if groups.keys[0] in TIME_KEYS else "smaller"
    notes = {
        f"The total includes {left_out:,} {which} rows; --csv or --json lists all.": left_out,
        f"~ marks an estimate: {counted(total.estimated, 'request')} had no recorded usage.": total.estimated,
        f"+ marks a cost that leaves out {counted(total.unpriced, 'request')} with no known price.": total.unpriced,
        f"The model is assumed for {counted(total.assumed, 'request')}; set it with --model.": total.assumed,
        "A week is named by its Monday.": "week" in groups.keys,
    }
    return list(filter(notes.get, notes))


def figure_columns(spends: list[Spend]) -> dict[str, list[str]]:
    """A cell for each of the spends, by heading. The last spend is the total."""
    costs = sorted(spend.cost.total for spend in spends)
    places = 2 if costs[-1] >= 1 else decimals(costs[len(costs) // 2])

    def dollars(spend: Spend, amount: float) -> str:
        return "-" if spend.unpriced and not spend.cost.total else money(amount, places)

    columns = {
        "Requests": [number(spend.requests) for spend in spends],
        "Sent": [short(spend.input_tokens) for spend in spends],
        "Cached": [percent(spend.cached_tokens, spend.input_tokens) for spend in spends],
    }
    for index, part in enumerate(_PARTS):
        if spends[-1].cost[index]:
            columns[part] = [dollars(spend, spend.cost[index]) for spend in spends]
    columns["Cost"] = [
        "unknown"
        if spend.unpriced and not spend.cost.total
        else f"{'~' * bool(spend.estimated)}{money(spend.cost.total, places)}{'+' * bool(spend.unpriced)}"
        for spend in spends
    ]
    return columns


def _bar(length: float, out: Console) -> Text:
    if out.options.ascii_only:
        return Text("#" * round(length))
    full, eighths = divmod(max(round(length * 8), length > 0), 8)
    return Text("█" * full + " ▏▎▍▌▋▊▉"[eighths].strip(), "cyan")
