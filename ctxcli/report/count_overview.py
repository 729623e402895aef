"""Counts of many conversations, or of several models: ranked, and in memory that does not grow."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ctxcli.counting.result import Count, Totals
from ctxcli.pricing.rates import Cost
from ctxcli.report.count import print_count
from ctxcli.report.figures import counted, decimals, money, number, percent
from ctxcli.report.safe import printable, tail
from ctxcli.report.terminal import labelled, table
from ctxcli.report.wording import cost_line, split_line, tokens_line

_RANKED = 15


class _OnModel:
    """All conversations on one choice of model."""

    def __init__(self, compared: bool) -> None:
        self._compared = compared
        self.totals = Totals()
        self.names: Counter[str] = Counter()
        self.resent = self.peak = self.overflows = self.recorded = 0
        self.unanswered = Totals()  # what sending those requests would come to
        self.has_cache = True
        self.fullest: float | None = None
        self.top: list[tuple[Count, int]] = []  # each without its turns, and with its peak

    def add(self, count: Count) -> None:
        peak, limit = count.peak_tokens, count.model.max_input
        if self._compared and any(turn.recorded for turn in count.turns):
            # The context is counted afresh for each model, and so does not compare with turns as recorded.
            peak = max(turn.usage.input_tokens for turn in count.turns)
        self.totals = self.totals.plus(count.totals)
        if count.unanswered:
            self.unanswered = self.unanswered.plus(_if_sent(count))
        self.has_cache = not count.model.tiers or count.model.tiers[0].cache_read is not None
        self.names[count.model.name + (" (assumed)" if count.model.assumed else "")] += 1
        self.resent += sum(turn.resent for turn in count.turns)
        self.recorded += sum(turn.recorded for turn in count.turns)
        self.peak = max(self.peak, peak)
        if limit:
            self.overflows += peak > limit
            self.fullest = max(self.fullest or 0, peak / limit)
        self.top.append((replace(count, turns=(), largest=()), peak))
        self.top.sort(key=lambda one: (one[0].totals.priced_usd, one[0].totals.input_tokens, one[1]), reverse=True)
        del self.top[_RANKED:]


def _if_sent(count: Count) -> Totals:
    cost = count.model.cost(usage := count.usage_now)
    return Totals(1, 1, usage.input_tokens, 0, 0, int(cost is None), int(not count.exact), 0, Cost(cost or 0))


class Overview:
    def __init__(self, models: int) -> None:
        self._models = [_OnModel(compared=models > 1) for _ in range(models)]
        self._only: Count | None = None

    def add(self, counts: Sequence[Count]) -> None:
        """One conversation, counted on each model."""
        for on_model, count in zip(self._models, counts, strict=True):
            on_model.add(count)
        self._only = counts[0] if self._models[0].totals.conversations == 1 else None

    def print(self, out: Console) -> None:
        first = self._models[0]
        if not first.top:
            return
        if self._only and len(self._models) == 1:
            print_count(out, self._only)
            return
        title = printable(self._only.id) if self._only else counted(first.totals.conversations, "conversation")
        out.print(Text.assemble((title, "bold"), f": {counted(first.totals.turns, 'turn')}"), end="\n\n")
        if len(self._models) > 1:
            out.print(_comparison(self._models))
            if first.recorded:
                out.print("\nRecorded usage is priced as it stands. --recount counts it afresh for each model.")
            return
        out.print(_ranking(first, out.width))
        if (rest := first.totals.conversations - len(first.top)) > 0:
            out.print(f"and {rest:,} smaller. --id ID shows one in full; --csv or --json lists all.", style="dim")
        out.print()
        out.print(_summary(first))


def _ranking(on_model: _OnModel, width: int) -> Table:
    places = decimals(on_model.top[0][0].totals.priced_usd)
    if_sent = [_if_sent(count).cost_usd if count.unanswered else None for count, _ in on_model.top]
    rows = [
        [
            number(count.totals.turns),
            number(count.totals.input_tokens),
            number(count.totals.output_tokens),
            number(peak),
            percent(peak, count.model.max_input or 0),
            money(count.totals.cost_usd, places),
        ]
        for count, peak in on_model.top
    ]
    headings = ["Turns", "Sent", "Output", "Peak", "Window", "Cost"]
    if dearest := max(filter(None, if_sent), default=0):
        headings.append("If sent")
        for row, cost in zip(rows, if_sent, strict=True):
            row.append("-" if cost is None else money(cost, decimals(dearest)))
    room = width - sum(2 + max(map(len, column)) for column in zip(headings, *rows, strict=True))
    made = table("Conversation", *(f">{heading}" for heading in headings))
    for (count, peak), row in zip(on_model.top, rows, strict=True):
        over = peak > (count.model.max_input or peak)
        made.add_row(tail(count.id, max(12, room)), *row, style="red" if over else None)
    return made


def _summary(on_model: _OnModel) -> Table:
    totals = on_model.totals
    models = [f"{name} ({amount:,})" for name, amount in on_model.names.most_common(6)]
    if len(on_model.names) > len(models):
        models.append(f"{len(on_model.names) - len(models):,} more")
    if on_model.overflows:
        window: str | Text = Text(f"{counted(on_model.overflows, 'conversation')} overflowed", "red")
    else:
        window = "" if on_model.fullest is None else f"none overflowed; the fullest took {percent(on_model.fullest, 1)}"
    rows: dict[str, str | Text] = {
        "Tokens": tokens_line(totals, on_model.resent) if totals.turns else "",
        "Cost": cost_line(totals),
        "Spent on": split_line(totals.cost),
        "If sent": _unanswered_line(on_model.unanswered),
        "Window": window,
        "Model": printable(", ".join(models if len(models) > 1 else on_model.names)),
        "Basis": f"{totals.estimated:,} of {totals.conversations:,} are estimates" if totals.estimated else "",
    }
    return labelled(rows)


def _unanswered_line(unanswered: Totals) -> str:
    if not unanswered.conversations:
        return ""
    tokens = f"{'about ' if unanswered.estimated else ''}{number(unanswered.input_tokens)} tokens"
    return f"{counted(unanswered.conversations, 'unanswered request')}, {tokens}; input cost {cost_line(unanswered)}"


def total_sentence(totals: Totals, names: Mapping[str, bool]) -> str:
    """`names` says of each model whether it was assumed."""
    models = [name + (" (assumed)" if assumed else "") for name, assumed in names.items()]
    on = printable(", ".join(models)) if 0 < len(models) <= 3 else counted(len(models), "model")
    return f"{counted(totals.conversations, 'conversation')} on {on}: {tokens_line(totals)}; cost {cost_line(totals)}"


def _comparison(models: list[_OnModel]) -> Table:
    made = table("Model", ">Sent", ">Cached", ">Output", ">Peak", ">Window", ">Cost", ">Ratio")
    costs = [cost for on_model in models if (cost := on_model.totals.cost_usd)]
    cheapest = min(costs, default=0)
    if_sent = [cost for on_model in models if (cost := on_model.unanswered.cost_usd)]
    if if_sent:
        made.add_column("If sent", justify="right", no_wrap=True)
    for on_model in models:
        totals, cost = on_model.totals, on_model.totals.cost_usd
        made.add_row(
            printable(next(iter(on_model.names))),
            f"{'~' if totals.estimated else ''}{number(totals.input_tokens)}",
            percent(totals.cached_tokens, totals.input_tokens) if on_model.has_cache else "-",
            number(totals.output_tokens),
            number(on_model.peak),
            "-" if on_model.fullest is None else percent(on_model.fullest, 1),
            money(cost, decimals(cheapest)),
            f"{cost / cheapest:.1f}x" if cost else "-",
            *([money(on_model.unanswered.cost_usd, decimals(min(if_sent)))] if if_sent else []),
            style="red" if on_model.overflows else None,
        )
    if any(on_model.totals.estimated for on_model in models):
        made.caption, made.caption_justify, made.caption_style = "~ marks an estimate.", "left", "dim"
    return made
