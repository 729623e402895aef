"""Plays one conversation turn by turn, under every row of a plan.

A per-turn row rewrites the whole history at every turn, and a row that recalls searches it. That takes time which
grows with the square of its length, so such a row may be estimated from a sample of turns.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ctxcli.core.transcript import Heading, Json, Transcript
from ctxcli.core.usage import Usage
from ctxcli.engine.budget import FilledByHiddenTokens
from ctxcli.engine.settings import Settings
from ctxcli.replaying.conversation import ReplayLog, ReplayTurn
from ctxcli.replaying.costs import CacheSimulation, Costs, PriceBasis
from ctxcli.replaying.plan import Plan
from ctxcli.replaying.recommendation import Scoring
from ctxcli.replaying.recording import RecordedRequest, Recorder, Recording
from ctxcli.replaying.retention import Fact
from ctxcli.replaying.rows import Figures, Row, plus
from ctxcli.replaying.trimmed_turn import StageEffects, TrimmedTurn, lost_fact

SAMPLED_ABOVE = 200  # turns to trim in one conversation
_SAMPLE_RUNS, _TRIAL_RUNS = 20, 4
_WORTH_A_TRIAL = 24, 1_000_000  # turns to trim, and their tokens; a smaller job is quick anyway
_TURNS_IN_A_RUN = 3  # in a row, since the cache depends on the request before


class Sized(NamedTuple):
    """One request's tokens, whether it fits, and how the row's cache took it."""

    tokens: int
    fits: bool
    cache: Usage


@dataclass
class RowByTurn:
    """One row on one conversation."""

    row: Row
    costs: list[float | None]  # of each turn
    tokens: list[int] = field(default_factory=list)  # of each request's logged messages, which the budget limits
    warnings: dict[str, None] = field(default_factory=dict)
    requests: dict[int, RecordedRequest] = field(default_factory=dict)  # by turn, for a page
    detail: Json | None = None  # of the turn that the plan asks about


@dataclass(frozen=True)
class PlayedConversation:
    """All rows on one conversation, with no trimming first."""

    heading: Heading
    played: list[RowByTurn]
    basis: PriceBasis
    checked: list[int]  # the indexes of the expectations that were checked here
    recording: Recording | None


def play_all(plan: Plan, candidates: Sequence[Settings], transcript: Transcript) -> PlayedConversation:
    conversation, played = ReplayLog(transcript, plan), {}
    player = _Player(conversation)
    for index, options in sorted(enumerate(candidates), key=lambda pair: not pair[1].stable):  # the quick ones first
        played[index] = player.play(options)
    rows = [player.untrimmed, *(played[index] for index in range(len(candidates)))]
    basis, recording = player.costs.basis(rows[0].row.cost_usd), player.recorder.recording if player.recorder else None
    return PlayedConversation(Heading.of(transcript), rows, basis, conversation.checked, recording)


class _Player:
    """Plays rows on one conversation. They share its prices, and its recorder if the plan is for a page."""

    def __init__(self, conversation: ReplayLog) -> None:
        self._conversation, self._plan, self._turns = conversation, conversation.plan, conversation.turns
        self.costs = Costs(conversation)
        self.recorder = Recorder(conversation) if self._plan.for_page else None
        self._whole = [Sized(t.tokens, True, cache) for t, cache in zip(self._turns, self.costs.untrimmed, strict=True)]
        peak = max((turn.tokens for turn in self._turns), default=0)
        self._rivals: list[Row] = []
        self._unchanged: RowByTurn | None = None
        self.untrimmed = RowByTurn(Row(peak_tokens=peak), [0.0] * len(self._turns))
        never_said = {t.number: [fact for fact in t.needs if not fact.said_before(t.index)] for t in self._turns}
        self.untrimmed.row.lost = [lost_fact(conversation, t, f) for t in self._turns for f in never_said[t.number]]
        self._add_up(self.untrimmed, self._whole, never_said)

    def play(self, options: Settings) -> RowByTurn:
        to_trim, row = self._conversation.turns_to_trim(options), Row.of(options)
        # A log that fits and is in order comes back unchanged, so one strategy that shows this speaks for the rest.
        if (same := self._unchanged) and not to_trim:
            return replace(same, row=replace(same.row, **row.identity(), pipeline=row.pipeline))
        try:
            played = self._estimated(options, to_trim) or self._play(options, to_trim)
        except FilledByHiddenTokens as error:
            played = self._play(replace(options, max_tokens=max(1, self.untrimmed.row.peak_tokens)), ())
            played.row = replace(played.row, **row.identity())
            played.warnings[f"{self._conversation.transcript.place()}: {error.cause}, so auto sets it no budget"] = None
        if not (to_trim or played.row.stages) and {"name": "order"} in row.pipeline:
            self._unchanged = played
        self._rivals.append(played.row)
        return played

    def _estimated(self, options: Settings, to_trim: Sequence[int]) -> RowByTurn | None:
        """The row from a sample of turns, if trimming all would be slow and it cannot win or the log is very long."""
        none, turns = self.untrimmed.row, self._turns
        if self._plan.exact or self._plan.calls_a_model or (options.stable and not self._conversation.recalls(options)):
            return None
        is_slow = len(to_trim) > _WORTH_A_TRIAL[0] and sum(turns[n - 1].tokens for n in to_trim) > _WORTH_A_TRIAL[1]
        if is_slow and self._rivals and not options.stable:
            trial = self._play(options, to_trim, sample(turns, to_trim, _TRIAL_RUNS))
            rule = Scoring([none, trial.row])
            # A few turns say little about facts, so the row is charged for only half of those that it lost.
            at_best = (rule.score(trial.row) + rule.with_words(trial.row)) / 2
            beaten_by = (one for one in self._rivals if rule.score(one) < at_best)
            if any(one.overflows <= trial.row.overflows and one.unmet <= trial.row.unmet for one in beaten_by):
                return trial
        is_long = len(to_trim) > SAMPLED_ABOVE
        return self._play(options, to_trim, sample(turns, to_trim, _SAMPLE_RUNS)) if is_long else None

    def _play(self, options: Settings, to_trim: Sequence[int], only: Container[int] | None = None) -> RowByTurn:
        """Trims the turns whose numbers are in `only`, or all of them, and estimates the rest."""
        conversation, effects = self._conversation, StageEffects(options.stable)
        result = RowByTurn(replace(Row.of(options), sampled=only is not None), [0.0] * len(self._turns))
        weight = 1.0 if only is None else len(to_trim) / sum(number in only for number in to_trim)
        cache, context = CacheSimulation(conversation, self.costs), None
        sizes: dict[int, Sized] = {}
        missing: dict[int, list[Fact]] = {}
        for turn, request in conversation.requests(options, only):
            if turn.context is not context:
                effects.restart()
            context = turn.context
            effects.record(request, turn.tokens)
            if only is None or turn.number in only:
                trimmed = TrimmedTurn(conversation, turn, request, effects)
                missing[turn.number] = trimmed.missing
                self._note(result, trimmed, weight)
            sizes[turn.number] = Sized(request.tokens, request.fits, cache.send(turn, request))
        has_all = only is None or options.stable
        every = list(sizes.values()) if has_all else estimate(sizes, to_trim, self._whole)
        self._add_up(result, every, missing, to_trim)
        result.row.peak_tokens = max((size.tokens for size in sizes.values()), default=0)
        result.row.stages = effects.figures(conversation.numbers, 1.0 if has_all else weight)
        return result

    def _note(self, result: RowByTurn, trimmed: TrimmedTurn, weight: float) -> None:
        """Takes in what only the request itself can show. It stands for `weight` requests."""
        plan, turn, request = self._plan, trimmed.turn, trimmed.request
        figures = result.row.by_model[turn.model.name]
        if request.tokens != turn.tokens:
            kept, said = turn.context.user_words.kept(turn.index, trimmed.sent, trimmed.written)
            figures.user_words_kept += round(weight * kept)
            figures.user_words += round(weight * said)
        result.warnings.update(dict.fromkeys(request.changelog.warnings))
        for call in request.changelog.calls:
            cost = plan.summary_model.cost(call) if plan.summary_model else None
            figures.add(Figures(summary_calls=1, summary_cost_usd=cost, cost_usd=cost, uncached_cost_usd=cost))
            result.costs[turn.number - 1] = plus(result.costs[turn.number - 1], cost)
        if plan.list_lost or self.recorder:
            result.row.lost += trimmed.lost
        if self.recorder:
            result.requests[turn.number] = self.recorder.record(trimmed)
        if turn.number == plan.turn:
            result.detail = trimmed.to_json()

    def _add_up(
        self, result: RowByTurn, sizes: Sequence[Sized], missing: dict[int, list[Fact]], to_trim: Sequence[int] = ()
    ) -> None:
        """Prices every turn. `missing` has the turns that were played, which stand for all of `to_trim`."""
        row = result.row
        needs = {number: _found(self._turns[number - 1].needs) for number in to_trim}
        seen = [count for number, count in needs.items() if number in missing]
        per_fact = sum(needs.values()) / sum(seen) if any(seen) else 1.0
        per_turn = sum(map(bool, needs.values())) / sum(map(bool, seen)) if any(seen) else 1.0
        lost: Counter[str] = Counter()
        result.tokens = [size.tokens for size in sizes]
        for at, (turn, size) in enumerate(zip(self._turns, sizes, strict=True)):
            figures, lacking = row.by_model[turn.model.name], missing.get(turn.number, [])
            result.costs[at] = plus(result.costs[at], self._pay(figures, turn, size, lacking, per_turn))
            lost[turn.model.name] += _found(lacking)
        for model, figures in row.by_model.items():
            figures.facts_kept = max(0, figures.facts_needed - figures.unmet - round(per_fact * lost[model]))
            row.add(figures)

    def _pay(self, figures: Figures, turn: ReplayTurn, size: Sized, lacking: list[Fact], weight: float) -> float | None:
        """Adds one request to the figures, and returns its cost."""
        usage, cost, uncached = self.costs.bill(turn, size.tokens, size.cache)
        figures.requests += 1
        figures.acting_requests += turn.acts
        figures.trimmed_requests += size.tokens != turn.tokens
        figures.input_tokens += usage.input_tokens
        figures.cached_tokens += usage.cache_read
        figures.output_tokens += usage.output_tokens
        figures.cost_usd = plus(figures.cost_usd, cost)
        figures.uncached_cost_usd = plus(figures.uncached_cost_usd, uncached)
        figures.overflows += not size.fits or self._conversation.overflows(turn, usage.input_tokens)
        figures.facts_needed += len(turn.needs)
        if self._plan.expectations:
            figures.expectations += len(turn.needs) - _found(turn.needs)
            figures.expectations_met += sum(fact.expected and fact not in lacking for fact in turn.needs)
        if lacking and turn.acts:
            again = self.costs.fetching_again(turn, usage, lacking)
            figures.refetch_cost_usd = plus(figures.refetch_cost_usd, again and weight * again)
        return cost


def _found(facts: Sequence[Fact]) -> int:
    """How many of them replay found by itself, as against the user's expectations."""
    return sum(not fact.expected for fact in facts)


def sample(turns: Sequence[ReplayTurn], to_trim: Sequence[int], runs: int) -> set[int]:
    """The numbers of the turns to play: evenly spaced runs, some turns that need a fact, and every expectation."""
    starts = _spread(len(to_trim) - _TURNS_IN_A_RUN + 1, runs)
    chosen = {number for start in starts for number in to_trim[start : start + _TURNS_IN_A_RUN]}
    needing = [number for number in to_trim if turns[number - 1].needs]
    others = [number for number in needing if number not in chosen]  # in most chats, few turns need a fact
    wanted = runs * _TURNS_IN_A_RUN // 2 - (len(needing) - len(others))
    chosen.update(others[at] for at in _spread(len(others), wanted))
    return chosen | {turn.number for turn in turns if any(fact.expected for fact in turn.needs)}


def _spread(count: int, most: int) -> list[int]:
    """The middle index of each of up to `most` equal stretches of `count`."""
    return list(range(count)) if count <= most else [int((n + 0.5) * count / most) for n in range(most)]


def estimate(played: Mapping[int, Sized], to_trim: Sequence[int], untrimmed: Sequence[Sized]) -> list[Sized]:
    """Every request of a per-turn row, each taken to be like a nearby one that was played with a warm cache."""
    follows = [number for number in to_trim if number in played and number - 1 in played]
    warm = [number for number in follows if untrimmed[number - 1].cache.cache_read] or follows
    sizes = [played.get(number, own) for number, own in enumerate(untrimmed, 1)]
    for number in set(to_trim).difference(follows):
        after = bisect_left(warm, number)
        nearest = sorted(warm[max(0, after - 2) : after + 2], key=lambda other: abs(other - number))[:2]
        own, like = untrimmed[number - 1], played[nearest[number % len(nearest)]]
        cache = replace(like.cache, cache_read=min(like.cache.cache_read, own.cache.cache_read))
        guess = Sized(min(like.tokens, own.tokens), True, cache) if like.fits else own._replace(fits=False)
        sizes[number - 1] = played.get(number, guess)._replace(cache=guess.cache)
    return sizes
