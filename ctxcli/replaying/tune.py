"""Searches strategies, budgets and options on some conversations, and reports the winner on the others."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from heapq import nsmallest

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Transcript
from ctxcli.engine.settings import Settings
from ctxcli.engine.strategies import STAGES, Strategy
from ctxcli.input.rereadable import Logs
from ctxcli.replaying.plan import Outline, Overview, Plan, fingerprint, outline_of
from ctxcli.replaying.play import PlayedConversation, play_all
from ctxcli.replaying.recommendation import Scoring
from ctxcli.replaying.result import Replay
from ctxcli.replaying.rows import Row
from ctxcli.replaying.run import check_expectations, nothing_to_replay

ENOUGH_HELD_OUT = 5  # conversations that needed a fact
_MOST_CONVERSATIONS = 300
_HELD_OUT_ONE_IN = 3
_SHARES = (0.25, 0.1, 0.5)  # of a typical history, as budgets; every strategy is tried at the first
_PROMISING = 2  # best-scoring settings that are tried at the other budgets too
_ROUNDS = 2  # of varying the best setting
_SURE = 1.65  # standard errors: 95% sure, on one side
_MAIN_OPTIONS: dict[str, tuple[float, ...]] = {
    "keep": (1, 6),
    "values": (0, 6, 16),
    "keep_turns": (2, 4, 10),
    "note_tokens": (300, 1200),
    "max_messages": (10, 40),
    "recent_share": (0.15, 0.5),
    "decay": (0.2, 0.8),
}
_MIN_MESSAGES = (2, 4, 12)


@dataclass(frozen=True)
class Goal:
    min_retention: float | None = None
    max_cost: float | None = None  # dollars per request, on average

    def met_by(self, row: Row, errors: float = 0) -> bool:
        """`errors` asks for that many standard errors to spare."""
        retention = 1.0 if row.retention is None else row.retention - errors * row.retention_error
        cheap = self.max_cost is None or (row.net_cost_usd or 0) <= self.max_cost * row.requests
        return cheap and retention >= (self.min_retention or 0) and not (row.unmet or row.budget_too_small)


@dataclass(frozen=True)
class Tuning:
    goal: Goal
    options: Settings  # the winner, or the nearest miss
    tried: int
    searched: Replay  # no trimming and the winner
    held_out: Replay | None

    @property
    def found(self) -> bool:
        return self.goal.met_by(self.searched.rows[1]) and not (self.held_out and self.held_out.rows[1].unmet)

    @property
    def worthwhile(self) -> bool:
        """Whether the winner is better than not trimming. It always is if not trimming fails the goal."""
        (none, winner), rule = self.searched.rows, Scoring(self.searched.rows)
        return not self.goal.met_by(none) or rule.forced(winner) or rule.with_words(winner) < 1

    @property
    def harmful(self) -> bool:
        return not self.worthwhile and Scoring(self.searched.rows).harmful(self.searched.rows[1])

    @property
    def confirmed(self) -> bool | None:
        return self.goal.met_by(self.held_out.rows[1]) if self.held_out else None

    @property
    def too_few(self) -> bool:
        return self.held_out is None or self.held_out.rows[1].samples.total() < ENOUGH_HELD_OUT


def tune(logs: Logs, plan: Plan, goal: Goal) -> Tuning:
    outlines = _sample(logs, plan)
    held = frozenset(one.fingerprint for one in outlines[1::_HELD_OUT_ONE_IN] if not one.expected)
    outlines = [one for one in outlines if one.fingerprint not in held]
    search, overview = _Search(logs, plan, goal, frozenset(one.fingerprint for one in outlines)), Overview(outlines)
    budgets = () if plan.budgets else (*map(overview.budget, _SHARES), overview.roomy())
    first = search.play(replace(plan, budgets=plan.budgets or budgets[:1]).candidates, "Searching")
    if goal.max_cost is not None and first.rows[0].cost_usd is None:
        hint = "Pass --input-price and --output-price."
        raise CtxError(f"--max-cost needs the price of {', '.join(first.basis.models)}, which is unknown", hint=hint)
    search.play([replace(one, max_tokens=budget) for one in search.promising() for budget in budgets], "Searching")
    vary_recent = plan.options.min_messages == Settings.min_messages  # a number that the user chose stays
    for _ in range(_ROUNDS):
        nearby = () if plan.budgets else sorted({int(options.max_tokens or 0) for options, _ in search.tried})
        search.play(list(_variants(search.ranked()[0][0], nearby, overview, vary_recent)), "Refining")
    winner, row = search.ranked()[0]
    checked = _replay(logs, plan, [winner], held, "Checking") if held else None
    check_expectations(plan, first.checked | (checked.checked if checked else set()))
    first.candidates, first.rows[1:] = [winner], [row]
    return Tuning(goal, winner, len(search.tried), first, checked)


class _Search:
    """The settings tried so far on the conversations with these fingerprints."""

    def __init__(self, logs: Logs, plan: Plan, goal: Goal, among: frozenset[bytes]) -> None:
        self._logs, self._plan, self._goal, self._among = logs, plan, goal, among
        self._none = Row()
        self.tried: list[tuple[Settings, Row]] = []

    def play(self, candidates: list[Settings], task: str) -> Replay:
        """Replays those of the candidates that are new."""
        known = [options for options, _ in self.tried]
        new = [options for index, options in enumerate(candidates) if options not in (*known, *candidates[:index])]
        if not new:
            return Replay(self._plan, new)
        result = _replay(self._logs, self._plan, new, self._among, task)
        self._none = result.rows[0]
        self.tried += zip(new, result.rows[1:], strict=True)
        return result

    def ranked(self) -> list[tuple[Settings, Row]]:
        """Best first. The best of many is flattered by luck, so a winner should clear its floor with room to spare."""
        goal, rule = self._goal, Scoring([self._none, *(row for _, row in self.tried)])

        def rank(pair: tuple[Settings, Row]) -> tuple[float, ...]:
            row = pair[1]
            met, affordable = goal.met_by(row), replace(goal, min_retention=None).met_by(row)
            if not affordable:
                order = (rule.spent(row), 0.0)
            elif met and goal.min_retention is not None:
                order = (rule.with_words(row), -row.facts_kept)
            else:
                order = (-row.facts_kept, rule.with_words(row))
            faults = not met, not affordable, row.overflows, row.unmet, not goal.met_by(row, _SURE)
            return *faults, *order, not row.stable

        return sorted(self.tried, key=rank)

    def promising(self) -> list[Settings]:
        """The first strategy, which wins a tie; the best setting for the goal; and those with replay's best scores."""
        first = [options for options, _ in self.tried if options.strategy == self._plan.strategies[0]][-1]
        rule = Scoring([self._none, *(row for _, row in self.tried)])
        by_score = {(row.overflows, rule.score(row)): options for options, row in reversed(self.tried)}
        return [first, self.ranked()[0][0], *(by_score[score] for score in nsmallest(_PROMISING, by_score))]


def _sample(logs: Logs, plan: Plan) -> list[Outline]:
    """Distinct conversations in an order that is random but repeatable, so that copies fall on the same side."""
    outlines = sorted(logs.each(partial(outline_of, plan), "Sizing"), key=lambda one: one.expected)
    if not (distinct := {one.fingerprint: one for one in outlines if one.turns}):
        raise nothing_to_replay()
    return nsmallest(_MOST_CONVERSATIONS, distinct.values(), key=lambda one: (not one.expected, one.fingerprint))


def _replay(logs: Logs, plan: Plan, candidates: list[Settings], among: frozenset[bytes], task: str) -> Replay:
    result = Replay(plan, candidates)
    for one in logs.each(partial(_replay_if_among, plan, candidates, among), task, len(candidates)):
        if one:
            result.add(one)
    return result


def _replay_if_among(
    plan: Plan, candidates: list[Settings], among: frozenset[bytes], transcript: Transcript
) -> PlayedConversation | None:
    return play_all(plan, candidates, transcript) if fingerprint(transcript) in among else None


def _variants(options: Settings, budgets: Sequence[int], overview: Overview, vary_recent: bool) -> Iterator[Settings]:
    """One change at a time: the budget, a main option of a stage, or the number of recent messages."""
    if isinstance(budget := options.max_tokens, int) and budget in budgets:
        at = budgets.index(budget)
        for other in budgets[max(0, at - 1) : at + 2]:
            for share in (1 / 3, 2 / 3):
                between = budget + share * (other - budget)
                yield replace(options, max_tokens=overview.rounded(between))
    stages = options.strategy.stages
    for index, stage in enumerate(stages):
        for field in dataclasses.fields(stage):
            usual = _MAIN_OPTIONS.get(field.name, ()) if type(stage) in STAGES.values() else ()
            for value in field.metadata.get("tries") or usual:
                changed = (*stages[:index], replace(stage, **{field.name: value}), *stages[index + 1 :])
                if changed != stages:
                    yield replace(options, strategy=Strategy(options.strategy.name, changed))
    for count in _MIN_MESSAGES if vary_recent else ():
        yield replace(options, min_messages=count)
