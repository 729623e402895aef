"""The summary of `ctx count`, which the terminal and the page both show. Its memory does not grow with the logs."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ctxcli.core.transcript import Heading
from ctxcli.counting.groups import TIME_KEYS, Group, Groups, Spend
from ctxcli.counting.job import Counted
from ctxcli.counting.result import Count, Totals
from ctxcli.pricing.rates import Cost
from ctxcli.report.figures import counted, decimals, money, number, percent, short
from ctxcli.report.safe import excerpt, tail
from ctxcli.report.wording import COST_PARTS, cost_line, hedge, name_of, name_parts, some, split_line, tokens_line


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
        self.resent = self.peak = self.overflows = self.recorded = 0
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
        if model.max_input:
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
            f"~ marks an estimate, for {counted(total.estimated, 'request')} with no recorded usage.": total.estimated,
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
