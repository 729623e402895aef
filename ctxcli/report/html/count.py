"""The pages of `ctx count`: of conversations, and of the groups of `--by`."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import nlargest
from pathlib import Path

from ctxcli.core.transcript import Json
from ctxcli.counting.groups import TIME_KEYS, Groups
from ctxcli.counting.result import Count, Large, Shares, Totals
from ctxcli.report.count_verdict import SHARE_NAMES
from ctxcli.report.figures import decimals
from ctxcli.report.groups import figure_columns, footnotes
from ctxcli.report.html.page import packed, write_page
from ctxcli.report.replay_words import some
from ctxcli.report.wording import COST_PARTS, cost_line, tokens_line

_MOST_CONVERSATIONS, _MOST_LARGE, _MOST_GROUPS = 50, 10, 1000


class CountPage:
    """Keeps the totals, the costliest conversations and the largest messages."""

    def __init__(self) -> None:
        self._totals: defaultdict[int, Totals] = defaultdict(Totals)  # for each --model
        self._spent: defaultdict[int, dict[str, float]] = defaultdict(dict)  # and its dollars, by model
        self._costliest: list[Count] = []
        self._largest: list[tuple[str, Large]] = []  # each with the id of its conversation

    def add(self, on_models: Sequence[Count]) -> None:
        for index, count in enumerate(on_models):
            self._totals[index] = self._totals[index].plus(count.totals)
            for name, cost in [(turn.model, turn.cost_usd) for turn in count.turns] or [(count.model.name, 0)]:
                name += " (the default model)" * (count.model.assumed and name == count.model.name)
                self._spent[index][name] = self._spent[index].get(name, 0) + (cost or 0)
        first = on_models[0]
        self._costliest = nlargest(_MOST_CONVERSATIONS, [*self._costliest, first], key=_size)
        self._largest += [(first.id, large) for large in first.largest]
        self._largest = nlargest(_MOST_LARGE, self._largest, key=lambda pair: pair[1].tokens)

    def write(self, path: Path, warnings: Sequence[str]) -> None:
        conversations = packed(map(_conversation, self._costliest))
        shown = self._costliest[: len(conversations)]
        places = {id(large): at for at, count in enumerate(shown) for large in count.largest}
        write_page(
            path,
            "count",
            warnings,
            charts=bool(shown),
            totals=self._totals[0],
            models=[(_costliest_first(self._spent[index]), totals) for index, totals in self._totals.items()],
            cost_line=cost_line,
            tokens_line=tokens_line,
            shown=shown,
            largest=[(name, places.get(id(large)), large) for name, large in self._largest],
            data={
                "parts": COST_PARTS,
                "roles": [SHARE_NAMES.get(role, role) for role in Shares._fields],
                "conversations": conversations,
            },
        )


def _costliest_first(spent: dict[str, float]) -> str:
    return some(sorted(spent, key=lambda name: -spent[name]))


def _size(count: Count) -> tuple[float, int, int]:
    return count.totals.priced_usd, count.totals.input_tokens, count.context_tokens


def _conversation(count: Count) -> Json:
    window, costs = count.model.max_input, sorted(turn.cost_usd or 0 for turn in count.turns)
    return {
        "window": window if window and window <= 2 * count.peak_tokens else None,  # far above, it flattens the rest
        "places": decimals(costs[len(costs) // 2] if costs else 0),
        "shares": [tuple(turn.shares) for turn in count.turns] or [tuple(count.shares)],
        "turns": [turn.to_json() for turn in count.turns],
    }


def write_groups_page(path: Path, groups: Groups, warnings: Sequence[str]) -> None:
    every, total = groups.rows(), groups.total
    rows = every[-_MOST_GROUPS:] if groups.keys[0] in TIME_KEYS else every[:_MOST_GROUPS]
    columns = figure_columns([*(spend for _, spend in rows), total])
    notes = footnotes(groups, left_out=len(every) - len(rows))
    write_page(path, "groups", warnings, keys=groups.keys, rows=rows, total=total, columns=columns, notes=notes)
