"""The summary of `ctx count`, which the terminal and the page both show. Its memory does not grow with the logs."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from math import floor
from pathlib import PureWindowsPath
from statistics import median
from typing import NamedTuple

from ctxcli.core.transcript import Heading
from ctxcli.counting.groups import TIME_KEYS, Group, Groups, Spend
from ctxcli.counting.job import Counted
from ctxcli.counting.result import Count, Jump, Large, Totals
from ctxcli.pricing.rates import Cost
from ctxcli.report.figures import (
    counted,
    decimals,
    excerpt,
    money,
    number,
    percent,
    printable,
    seconds,
    short,
    signed,
    tail,
)
from ctxcli.report.wording import COST_PARTS, cost_line, hedge, name_of, name_parts, some, split_line, tokens_line

SHARE_NAMES = {"tool": "tool results", "overhead": "tool definitions and framing", "hidden": "not in the log"}
_OVER_ASSUMED = "as the log names no model and the assumed one is too small: pass --model"
_MOST_JUMPS = 5


class Row(NamedTuple):
    cells: dict[str, str]  # by heading, which starts with ">" for figures; a cell's second line is a remark
    cost: Cost | None = None  # drawn as a bar
    style: str = ""  # "bad", "marked" or "total"


class Table(NamedTuple):
    id: str
    title: str
    rows: Sequence[Row]
    notes: Sequence[str] = ()

    @property
    def headings(self) -> list[str]:
        """Those of the columns that have anything to show."""
        return [name for name in self.rows[0].cells if any(row.cells[name] for row in self.rows)]

    @property
    def highest_cost(self) -> float:
        return max((row.cost.total for row in self.rows if row.cost), default=0)


class Summary(NamedTuple):
    title: str
    subtitle: str
    cost: Cost
    cost_words: str  # such as "about $1.20"; empty where there is no one known cost
    tables: Sequence[Table] = ()
    facts: Sequence[tuple[str, str]] = ()  # labelled lines
    costliest: Sequence[Count] = ()  # in the order of the table "ranking"


class _Sums:
    """Some conversations on one choice of model."""

    def __init__(self, *counts: Count, compared: bool = False) -> None:
        self.totals = Totals()
        self.unanswered = Totals()  # what sending those requests would come to
        self.models = defaultdict[str, float](float)  # dollars
        self.resent = self.peak = self.overflows = self.over_assumed = self.recorded = 0
        self.fullest = 0.0
        self.has_cache, self._compared = True, compared
        for count in counts:
            self.add(count)

    def add(self, count: Count) -> None:
        model, peak, recorded = count.model, count.peak_tokens, sum(turn.recorded for turn in count.turns)
        if self._compared and recorded:
            # The context is counted afresh for each model, and so does not compare with turns as recorded.
            peak = max(turn.request_tokens for turn in count.turns)
        self.totals = self.totals.plus(count.totals)
        if count.unanswered:
            cost, tokens = model.cost(count.usage_now), count.usage_now.input_tokens
            if_sent = Totals(1, 1, tokens, unpriced=cost is None, estimated=not count.exact, cost=Cost(cost or 0))
            self.unanswered = self.unanswered.plus(if_sent)
        for name, cost in [(turn.model, turn.cost_usd) for turn in count.turns] or [(model.name, 0)]:
            self.models[name + " (assumed)" * (model.assumed and name == model.name)] += cost or 0
        self.has_cache = not model.tiers or model.tiers[0].cache_read is not None
        self.resent += sum(turn.resent for turn in count.turns)
        self.recorded += recorded
        self.peak = max(self.peak, peak)
        if model.max_input and peak > model.max_input and model.window_assumed:
            self.over_assumed += 1
        elif model.max_input:
            self.overflows += peak > model.max_input
            self.fullest = max(self.fullest, peak / model.max_input)

    @property
    def model_names(self) -> str:
        return some([excerpt(name, 80) for name in sorted(self.models, key=lambda name: -self.models[name])], 6)

    def row(self, first: dict[str, str], places: int, last: dict[str, str]) -> Row:
        totals, if_sent = self.totals, self.unanswered
        figures = {
            ">Sent": f"{'~' * bool(totals.estimated)}{number(totals.input_tokens)}",
            ">Cached": percent(totals.cached_tokens, totals.input_tokens) if self.has_cache else "-",
            ">Output": number(totals.output_tokens),
            ">Peak": number(self.peak),
            ">Window": percent(self.fullest, 1) if self.fullest else "-",
            ">Cost": _cost_cell(totals, places),
            **last,
            ">If sent": money(if_sent.cost_usd) if if_sent.conversations else "",
        }
        return Row(first | figures, totals.cost, "bad" if self.overflows else "")

    def facts(self) -> list[tuple[str, str]]:
        totals, waiting = self.totals, self.unanswered
        tokens = f"{'about ' * bool(waiting.estimated)}{number(waiting.input_tokens)} tokens"
        if_sent = f"{counted(waiting.conversations, 'unanswered request')}, {tokens}; input cost {cost_line(waiting)}"
        window = f"all fit; the fullest took {percent(self.fullest, 1)}" if self.fullest else ""
        if self.over_assumed:
            window = f"unknown in {counted(self.over_assumed, 'conversation')}, {_OVER_ASSUMED}"
        return [
            ("Tokens", tokens_line(totals, self.resent) if totals.turns else ""),
            ("Cost", cost_line(totals)),
            ("Spent on", split_line(totals.cost)),
            ("If sent", if_sent if waiting.conversations else ""),
            ("Window", f"overflowed in {counted(self.overflows, 'conversation')}" if self.overflows else window),
            ("Model", self.model_names),
            ("Basis", f"{totals.estimated:,} of {totals.conversations:,} are estimates (~)" * bool(totals.estimated)),
        ]


class ByConversation:
    """Gathers the sums on each choice of model, and the costliest conversations on the first."""

    def __init__(self, models: int, most_rows: int) -> None:
        self._sums, self._most_rows = [_Sums(compared=models > 1) for _ in range(models)], most_rows
        self._costliest: list[Count] = []

    def add(self, on_models: Sequence[Counted]) -> None:
        counts = [one.count for one in on_models if one.count]
        for sums, count in zip(self._sums, counts, strict=True):
            sums.add(count)
        insort(self._costliest, counts[0], key=_rank)
        del self._costliest[self._most_rows :]

    def summary(self, most_rows: int) -> Summary:
        sums, totals, costliest = self._sums[0], self._sums[0].totals, self._costliest[:most_rows]
        title, subtitle = counted(totals.conversations, "conversation"), counted(totals.turns, "turn")
        tables = [self._comparison()] if self._sums[1:] and costliest else []
        if totals.conversations == 1:
            title = name_of(costliest[0].heading)
            subtitle = f"{counted(costliest[0].messages, 'message')}, {subtitle}"
            subtitle += "" if tables else f" on {sums.model_names}"
        elif costliest:
            tables.append(_ranking(costliest, totals.conversations))
        facts = sums.facts() if totals.conversations > 1 else []
        return Summary(title, subtitle, totals.cost, _cost_words(totals), tables, facts, costliest)

    def _comparison(self) -> Table:
        cheapest = min(filter(None, (sums.totals.cost_usd for sums in self._sums)), default=0)
        rows = []
        for sums in self._sums:
            ratio = f"{cost / cheapest:.1f}x" if (cost := sums.totals.cost_usd) else ""
            rows.append(sums.row({"Model": sums.model_names}, decimals(cheapest), {">Ratio": ratio}))
        notes = {
            "~ marks an estimate.": any(sums.totals.estimated for sums in self._sums),
            "Recorded usage is priced as it stands. --recount counts it afresh for each model.": self._sums[0].recorded,
        }
        return Table("models", "The same on each model", rows, list(filter(notes.get, notes)))


def _rank(count: Count) -> tuple[float, int, int]:
    return -count.totals.priced_usd, -count.totals.input_tokens, -count.context_tokens


def _ranking(costliest: Sequence[Count], conversations: int) -> Table:
    places, rest = decimals(costliest[0].totals.priced_usd), conversations - len(costliest)
    rows = [
        _Sums(count).row({"Conversation": _name_cell(count.heading), ">Turns": number(count.totals.turns)}, places, {})
        for count in costliest
    ]
    notes = [f"and {rest:,} smaller. --id ID shows one in full; --csv or --json lists all."] * bool(rest)
    return Table("ranking", "Conversations, costliest first", rows, notes)


class ByGroup:
    """Reports on the groups of `--by`, and gathers what each day, week or month was mainly spent on.

    The last value of each group that it is given must be the model. With `compared`, every request is there once for
    each model, so there is no total.
    """

    def __init__(self, groups: Groups, zone: str, compared: bool) -> None:
        self._groups, self._zone, self._compared = groups, zone, compared
        self._time = next((key for key in groups.keys if key in TIME_KEYS), None)
        self._headings: dict[str, Heading] = {}
        self._models = defaultdict[str, dict[str, float]](lambda: defaultdict(float))  # dollars, by period and model
        self._leaders: dict[str, tuple[float, Heading]] = {}  # each period's costliest conversation

    def add(self, on_models: Sequence[Counted]) -> None:
        first, by_period = on_models[0], defaultdict[str, float](float)
        if "conversation" in self._groups.keys:
            self._headings.setdefault(first.heading.id, first.heading)
        for group, spend in first.spends.items():
            if (period := self._period(group)) and spend.cost.total:
                by_period[period] += spend.cost.total
                self._models[period][str(group[-1])] += spend.cost.total
        for period, dollars in by_period.items():
            if period not in self._leaders or dollars > self._leaders[period][0]:
                self._leaders[period] = dollars, first.heading

    def _period(self, group: Group) -> str | None:
        return group[self._groups.keys.index(self._time)] if self._time else None

    def summary(self, most_rows: int) -> Summary:
        keys, every, total = self._groups.keys, self._groups.rows(), self._groups.total
        in_time = keys[0] in TIME_KEYS
        shown = every if in_time else every[:most_rows]
        costs = sorted(spend.cost.total for _, spend in [*shown, ((), total)])
        places = 2 if costs[-1] >= 1 else decimals(costs[len(costs) // 2])
        top = max(self._models, key=lambda period: sum(self._models[period].values()), default=None)
        rows = []
        for group, spend in shown:
            is_top = len(self._models) > 1 and self._period(group) == top and not self._compared
            names = {key.capitalize(): self._name(key, value, is_top) for key, value in zip(keys, group, strict=True)}
            rows.append(Row(names | _spend_cells(spend, total, places), spend.cost, "marked" * is_top))
        if rows and not self._compared:
            names = {key.capitalize(): "" if index else "Total" for index, key in enumerate(keys)}
            rows.append(Row(names | _spend_cells(total, total, places), style="total"))
        notes = {
            f"{len(every) - len(shown):,} smaller rows are left out; --csv or --json lists all.": every[len(shown) :],
            f"~ marks an estimate, for {counted(total.estimated, 'request')} with gaps in the usage.": total.estimated,
            f"+ marks a cost that leaves out {counted(total.unpriced, 'request')} with no known price.": total.unpriced,
            "+ marks a cost that leaves out tokens or fees with no known price.": total.incomplete,
            f"The model is assumed for {counted(total.assumed, 'request')}; set it with --model.": total.assumed,
            "A week is named by its Monday.": "week" in keys,
        }
        by = f"by {' and '.join(keys)}" + (f", in {self._zone}" if self._time else "")
        tables = [Table("groups", f"Cost {by}", rows, list(filter(notes.get, notes)))] if rows else []
        if self._compared:
            return Summary("The same requests on each model", by, Cost(), "", tables)
        facts = self._spent_in(top, places) if top else []
        return Summary(counted(total.requests, "request"), by, total.cost, _cost_words(total), tables, facts)

    def _name(self, key: str, value: str | None, is_top: bool) -> str:
        if value is None:
            return "(none)"
        if key == "conversation":
            return _name_cell(self._headings[value])
        return tail(value, 80) + " *" * (is_top and key == self._time)

    def _spent_in(self, period: str, places: int) -> list[tuple[str, str]]:
        models, (dollars, heading) = self._models[period], self._leaders[period]
        model = max(models, key=models.__getitem__)
        lines = (
            f"{period}{' (*)' * (len(self._models) > 1)}, at {money(sum(models.values()), places)}",
            f"main conversation: {name_of(heading)}, {money(dollars, places)}",
            f"main model: {excerpt(model, 80)}, {money(models[model], places)}",
        )
        return [("Costliest", "\n".join(lines))]


def _name_cell(heading: Heading) -> str:
    """The title, and below it the project, the date and the id that `--id` takes."""
    title, *rest = name_parts(heading)
    return f"{title}\n{' · '.join(filter(None, [*rest, heading.title and tail(heading.id, 80)]))}".rstrip()


def _spend_cells(spend: Spend, total: Spend, places: int) -> dict[str, str]:
    is_unknown = spend.unpriced and not spend.cost.total
    parts = {
        f">{name.capitalize()}": "-" if is_unknown else money(dollars, places)
        for name, dollars, in_all in zip(COST_PARTS, spend.cost, total.cost, strict=True)
        if in_all
    }
    return {
        ">Requests": number(spend.requests),
        ">Sent": short(spend.input_tokens),
        ">Cached": percent(spend.cached_tokens, spend.input_tokens),
        **parts,
        ">Cost": _cost_cell(spend, places),
    }


def _cost_cell(sums: Totals | Spend, places: int) -> str:
    if sums.unpriced and not sums.cost.total:
        return "unknown"
    return f"{'~' * bool(sums.estimated)}{money(sums.cost.total, places)}{'+' * bool(sums.unpriced or sums.incomplete)}"


def _cost_words(sums: Totals | Spend) -> str:
    return hedge(sums) + money(sums.cost.total) if sums.cost.total else ""


def facts_of(count: Count) -> dict[str, str]:
    """Text by label. A line that does not apply is empty."""
    restarts = [f"{turn.number:,}" for turn in count.turns if turn.restarted]
    missed = [f"{turn:,}" for turn in cache_misses(count)]
    jumps = sorted(sorted(count.jumps, key=lambda jump: -jump.tokens)[:_MOST_JUMPS])
    return {
        "Tokens": tokens_line(count.totals, sum(turn.resent for turn in count.turns)) if count.turns else "",
        "Cost": _cost(count) if count.turns else "",
        "Spent on": split_line(count.totals.cost),
        "Latency": _latency(count),
        "Context": _context(count),
        "By role": _roles(count),
        "Window": _window(count),
        "Restarts": f"compacted or rewound before turn {some(restarts, 8)}" if restarts else "",
        "Cache": f"missed at turn {some(missed, 8)}; ctx audit says why" if missed else "",
        "Basis": _basis(count),
        "Jumps": "\n".join(f"{signed(jump.tokens)} at turn {jump.turn:,}: {cause_of(jump)}" for jump in jumps),
    }


def cause_of(jump: Jump) -> str:
    """The messages that made a request much larger than the one before."""
    if jump.largest is None:
        return "mostly text that is in no logged message, such as tools or the application's own instructions"
    source = source_of(jump.largest) if jump.alike == 1 else counted(jump.alike, excerpt(jump.largest.label, 40))
    return f"{source}, about {number(jump.explained)} tokens"


def source_of(large: Large) -> str:
    """A message's role or tool, with what the call asked for: the start of a text, or the last part of a path."""
    asked = large.argument if " " in large.argument else PureWindowsPath(large.argument).name  # it takes either slash
    return excerpt(large.label, 40) + (f" ({excerpt(asked, 40)})" if asked else "")


def cache_misses(count: Count) -> dict[int, str]:
    """The turns that paid in full for most of a history that the cache had held, each with a few words."""
    misses = {}
    for before, turn in pairwise(count.turns):
        if before.usage.plain_input < before.usage.input_tokens and turn.usage.cache_read < turn.resent / 2:
            minutes = round((turn.at - before.at) / 60) if turn.at and before.at else 0
            misses[turn.number] = "the cache was missed" + f", after {counted(minutes, 'minute')}" * (minutes > 1)
    return misses


def _cost(count: Count) -> str:
    cost, billed, line = count.totals.cost_usd, count.billed_usd, cost_line(count.totals)
    if cost is not None and len(count.turns) > 1:
        line += f", or {money(cost / len(count.turns))} a turn"
    return line if billed is None else f"{line}; the log says {money(billed)} was billed"


def _latency(count: Count) -> str:
    waits = {turn.number: turn.latency for turn in count.turns if turn.latency is not None}
    if len(waits) < 2:
        return ""
    slowest = max(waits, key=waits.__getitem__)
    return f"median {seconds(median(waits.values()))}, slowest {seconds(waits[slowest])} at turn {slowest}"


def _context(count: Count) -> str:
    line = f"{'' if count.exact else 'about '}{number(count.context_tokens)} tokens if sent now"
    if count.shares.hidden:
        line += f", plus {number(count.shares.hidden)} billed that the log does not show"
    elif not count.turns and (cost := count.model.cost(count.usage_now)) is not None:
        line += f", at {money(cost)} for the input"
    return line


def _roles(count: Count) -> str:
    total = sum(count.shares)
    shares = sorted(count.shares._asdict().items(), key=lambda share: -share[1])
    return ", ".join(
        f"{SHARE_NAMES.get(role, role)} {number(tokens)} ({percent(tokens, total)})"
        for role, tokens in shares
        if tokens > 0 and (role != "overhead" or tokens > max(10, total / 200))
    )


def _window(count: Count) -> str:
    limit, now = count.model.max_input, sum(count.shares)
    if not limit:
        return "unknown: give it with --window"
    if count.model.window_assumed and count.peak_tokens > limit:
        return f"unknown, {_OVER_ASSUMED}"
    name = f"the {number(limit)}-token {'window' if limit == count.model.window else 'input limit'}"
    if over := [turn.number for turn in count.turns if turn.request_tokens > limit]:
        others = f"; {len(over):,} of {len(count.turns):,} turns did not fit" if len(over) > 1 else ""
        return f"overflowed {name} at turn {over[0]:,}{others}"
    if now > limit:
        return f"the next request will overflow {name} by {number(now - limit)}"
    used = f"{percent(now, limit)} of {name}"
    start = max((index for index, turn in enumerate(count.turns) if turn.restarted), default=0)
    sent = [turn.usage.input_tokens for turn in count.turns[start:]]
    if len(sent) < 2 or sent[-1] <= sent[0]:
        return used
    rate = (sent[-1] - sent[0]) / (len(sent) - 1)
    turn = count.turns[-1].number + floor((limit - sent[-1]) / rate) + 1
    return f"{used}; growing {number(rate)} a turn, it will overflow at turn {turn:,}"


def _basis(count: Count) -> str:
    recorded = sum(turn.recorded for turn in count.turns)
    how = "counted exactly" if count.exact else "estimated"
    if count.scale != 1:
        how += f", and scaled by {count.scale:.2f} to match the recorded usage"
    if not recorded:
        parts = [how]
    elif recorded == len(count.turns):
        parts = ["turns as recorded in the log", f"context {how}"]
    else:
        parts = [f"{counted(recorded, 'turn')} as recorded in the log", f"the rest {how}"]
    if count.model.assumed:
        parts.append("the log names no model, so set it with --model")
    if recorded < len(count.turns):
        parts.append("prompt cache simulated (--cache off leaves it out)" if count.caching else "no prompt cache")
    if len(models := dict.fromkeys(turn.model for turn in count.turns)) > 1:
        parts.append(f"each turn priced on its own model ({printable(', '.join(models))})")
    return "; ".join(parts)
