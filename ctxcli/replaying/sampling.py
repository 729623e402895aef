"""Sizes each request of a row. In a very long conversation, most are estimated from a sample.

Rewriting the whole history at every turn takes time that grows with the square of its length. A per-turn row does
that, and so does a stable row that recalls, since it searches all that was cut.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ctxcli.core.markers import Note, note_kind
from ctxcli.core.transcript import Step
from ctxcli.core.usage import Usage
from ctxcli.engine.changes import TrimmedSteps
from ctxcli.engine.settings import Settings
from ctxcli.replaying.conversation import Conversation, ReplayTurn
from ctxcli.replaying.costs import CacheSimulation, Costs

SAMPLED_ABOVE = 200  # turns to trim in one conversation
_RUNS, _TURNS_IN_A_RUN = 20, 3  # in a row, since the cache depends on the request before
_WITH_FACTS = 60  # turns to sample at least, if so many need a fact

Requests = Iterator[tuple[ReplayTurn, TrimmedSteps]]


def spread(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced indexes below `count`, with both ends."""
    return list(range(count)) if count <= most else [round(n * (count - 1) / max(1, most - 1)) for n in range(most)]


class Sized(NamedTuple):
    turn: ReplayTurn
    request: TrimmedSteps | None  # None where it is estimated
    tokens: int
    fits: bool
    cache: Usage  # how the row's cache took it


def _sent(turn: ReplayTurn, request: TrimmedSteps, cache: CacheSimulation) -> Sized:
    return Sized(turn, request, request.tokens, request.fits, cache.send(turn, request.tokens, request.steps))


class TurnSample:
    """Which turns of a conversation one row skips. Usually there are none."""

    def __init__(self, conversation: Conversation, options: Settings, costs: Costs) -> None:
        self._conversation, self._options, self._costs = conversation, options, costs
        plan, turns, always = conversation.plan, conversation.turns, bool(options.pipeline.limits or options.adds)
        to_trim = [turn.number for turn in turns if always or turn.tokens > (options.max_tokens or 0)]
        self.to_trim, self.skipped = set(to_trim), set[int]()
        self.weight = self.fact_weight = 1.0  # how many turns a sampled one stands for: of all, and of those with facts
        recalls = any(stage.recalls for stage in options.pipeline.stages) and not any(turn.acts for turn in turns)
        slow = len(to_trim) > SAMPLED_ABOVE and (recalls or not options.stable)
        if slow and not (plan.exact or plan.calls_a_model):
            starts = spread(len(to_trim) - _TURNS_IN_A_RUN + 1, _RUNS)
            chosen = {number for start in starts for number in to_trim[start : start + _TURNS_IN_A_RUN]}
            chosen.update(turn.number for turn in turns if any(fact.expected for fact in turn.needs))
            needing = [number for number in to_trim if turns[number - 1].needs]
            others = [number for number in needing if number not in chosen]  # in most chats, few turns need a fact
            chosen.update(others[at] for at in spread(len(others), _WITH_FACTS - len(needing) + len(others)))
            self.skipped = {turn.number for turn in turns} - chosen
            self.weight = len(to_trim) / len(self.to_trim & chosen)
            self.fact_weight = len(needing) / max(1, len(chosen.intersection(needing)))

    def sized(self, requests: Requests) -> Iterator[Sized]:
        """Every turn, given the requests of those that are not skipped."""
        cache = CacheSimulation(self._conversation, self._costs)
        if self.skipped:
            return (self._with_last_recall if self._options.stable else self._like_recent)(requests, cache)
        return (_sent(turn, request, cache) for turn, request in requests)

    def _like_recent(self, requests: Requests, cache: CacheSimulation) -> Iterator[Sized]:
        """A skipped turn is taken to be like a recent one whose cache the turn before it had warmed."""
        recent: deque[Sized] = deque(maxlen=_TURNS_IN_A_RUN - 1)
        for turn, untrimmed in zip(self._conversation.turns, self._costs.untrimmed, strict=True):
            own = Sized(turn, None, turn.tokens, True, untrimmed)
            if turn.number not in self.skipped:
                _, request = next(requests)
                own = _sent(turn, request, cache)
                warm = turn.number - 1 not in self.skipped and (untrimmed.cache_read or not self._costs.has_cache)
                if warm and turn.number in self.to_trim:
                    recent.append(own)
            if recent and turn.number in self.to_trim and not self.skipped.isdisjoint((turn.number - 1, turn.number)):
                like = recent[turn.number % len(recent)]
                if own.request is None:
                    own = own._replace(tokens=like.tokens if like.fits else turn.tokens, fits=like.fits)
                if like.fits:
                    read = min(like.cache.cache_read, untrimmed.cache_read)
                    own = own._replace(cache=replace(like.cache, cache_read=read))
            yield own

    def _with_last_recall(self, requests: Requests, cache: CacheSimulation) -> Iterator[Sized]:
        """The cuts are exact. A skipped turn is trimmed with nothing to search for, and borrows the last note."""
        options = self._options
        note: list[Step] = []
        after = 0  # steps that follow the note
        for turn, bare in self._conversation.requests(replace(options, query=" ")):
            if turn.number in self.skipped:
                added = sum(map(sum, turn.context.memo.meter.steps(note))) * (turn.number in self.to_trim)
                at = len(bare.steps) - after
                request, steps = None, (*bare.steps[:at], *note, *bare.steps[at:]) if added else bare.steps
                tokens = max(bare.tokens, min(bare.tokens + added, options.max_tokens or 0))
            else:
                _, request = next(requests)
                steps, tokens = request.steps, request.tokens
                note = [step for step in steps if note_kind(step.head) is Note.RECALL][-1:]
                after = len(steps) - steps.index(note[0]) - 1 if note else 0
            yield Sized(turn, request, tokens, bare.fits, cache.send(turn, tokens, steps))
