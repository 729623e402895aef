"""What a trimmed request would have cost: the turn's bill, changed by what the trim changed.

So the hidden prompt, the output, the reasoning and the cache misses of the real run are in every row.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import Step
from ctxcli.core.usage import Usage
from ctxcli.counting.billing import Billing
from ctxcli.counting.conversation import bill_of
from ctxcli.engine.edits import TrimmedSteps
from ctxcli.pricing import Model
from ctxcli.pricing.cache import Block, blocks_of, cache_for, cache_warning
from ctxcli.replaying.conversation import ReplayLog, ReplayTurn
from ctxcli.replaying.retention import Fact
from ctxcli.replaying.rows import plus

_HIT = 0.9  # of what could have been read; a request that read less missed the cache for a cause of its own
_SHORT_NUMBER = re.compile(r"[0-9]{1,5}")
_COUNTING_ERROR = 100  # tokens
_CALL_TOKENS = 100  # the output of a request that only asks for something again


@dataclass
class PriceBasis:
    """How the rows were priced, in a form that adds up over conversations."""

    models: dict[str, Model] = field(default_factory=dict)
    exact: bool = True  # the token counts
    cached: bool = False
    with_usage: int = 0  # conversations that record usage
    uses_usage: bool = False  # and rows are priced from it
    guesses_cache: bool = False  # some of that usage does not say what was cached
    billed_usd: float | None = 0.0  # as `ctx count` has it
    unlogged: list[int] = field(default_factory=list)  # tokens of each first request that were billed but not logged
    warnings: dict[str, None] = field(default_factory=dict)  # of usage, prices and caches that are unknown or assumed

    def add(self, other: "PriceBasis") -> None:
        self.models = other.models | self.models
        self.exact &= other.exact
        self.cached |= other.cached
        self.with_usage += other.with_usage
        self.uses_usage |= other.uses_usage
        self.guesses_cache |= other.guesses_cache
        self.billed_usd = plus(self.billed_usd, other.billed_usd)
        self.unlogged += other.unlogged
        self.warnings |= other.warnings


def unlogged_prompt(*bases: PriceBasis) -> int:
    """What a live budget must add for a prompt that the logs lack: enough for nine conversations in ten."""
    sizes = sorted(tokens for basis in bases for tokens in basis.unlogged)
    tokens = round(sizes[len(sizes) * 9 // 10], -2) if sizes else 0
    return tokens if tokens > _COUNTING_ERROR else 0


class Costs:
    """Prices requests for one conversation. Its caches count tokens as the meter does, and the bill scales them."""

    def __init__(self, conversation: ReplayLog) -> None:
        self._conversation = conversation
        self.recorded = any(turn.billed.recorded for turn in conversation.turns)
        self._scale = scale = conversation.billing.calibration.scale
        # What each context's first request was billed beyond its logged messages, such as a system prompt.
        self._prompts = {
            turn.context: max(0, turn.billed.usage.input_tokens - round(scale * turn.tokens))
            for turn in reversed(conversation.turns)
        }
        self.scales = {turn: self._scale_of(turn) for turn in conversation.turns}
        self.bill = cache(self._bill)  # many rows send the same request
        simulation = CacheSimulation(conversation, self)
        self.has_cache = simulation.enabled
        self.untrimmed = [simulation.send(turn) for turn in conversation.turns]

    def basis(self, untrimmed_usd: float | None) -> PriceBasis:
        of, billed = self._conversation, untrimmed_usd
        has_usage = any(turn.reply.log.usage for turn in of.turns)
        if has_usage and not self.recorded:
            billing = Billing(of.transcript, of.plan.catalog, of.plan.model, guess_cache=True)
            billed = bill_of(billing, billing.bare_turns()).totals.cost_usd
        models = {turn.model.name: turn.model for turn in of.turns}
        unlogged = [max(self.hidden(turn), self._prompts[turn.context]) for turn in of.turns[:1]]
        doubts = (text for model in models.values() for text in (model.warning, cache_warning(of.plan.cache, model)))
        warnings, exact = dict.fromkeys(filter(None, doubts)) | of.billing.warnings, of.billing.meter.exact
        guesses = bool(of.billing.with_simulated_cache)
        return PriceBasis(models, exact, self.has_cache, has_usage, self.recorded, guesses, billed, unlogged, warnings)

    def _scale_of(self, turn: ReplayTurn) -> float:
        """Billed tokens for each counted one. Fewer where the client removed what the log still shows."""
        billed, prompt = turn.billed.usage.input_tokens, self._prompts[turn.context]
        return min(self._scale, (billed - prompt if billed > prompt else billed) / max(1, turn.tokens))

    def hidden(self, turn: ReplayTurn) -> int:
        """What was billed but is not in the log, in counted tokens."""
        return max(0, round(turn.billed.usage.input_tokens / (self.scales[turn] or 1)) - turn.tokens)

    def _bill(self, turn: ReplayTurn, tokens: int, simulated: Usage) -> tuple[Usage, float | None, float | None]:
        """The usage of a request of these tokens, its cost, and its cost with no cache."""
        is_same = (tokens, simulated) == (turn.tokens, self.untrimmed[turn.number - 1])
        usage = turn.billed.usage if is_same else self._usage(turn, tokens, simulated)
        uncached = replace(usage, plain_input=usage.input_tokens, cache_read=0, cache_write=0, cache_write_long=0)
        billed = turn.billed.cost_usd
        old, *new = (turn.model.cost(one, turn.billed.at) for one in (turn.billed.usage, usage, uncached))
        # Whatever the bill has besides tokens stays in.
        cost, cost_uncached = (
            None if billed is None or old is None or one is None else billed + (one - old) for one in new
        )
        return usage, billed if usage == turn.billed.usage else cost, cost_uncached

    def _usage(self, turn: ReplayTurn, tokens: int, simulated: Usage) -> Usage:
        """The turn's usage, had it sent these tokens, of which the row's cache made `simulated`."""
        billed, scale, untrimmed = turn.billed.usage, self.scales[turn], self.untrimmed[turn.number - 1]
        sent = billed.input_tokens + round(scale * (tokens - turn.tokens))
        gain = round(scale * (simulated.cache_read - untrimmed.cache_read))
        if billed.cache_read < _HIT * scale * untrimmed.cache_read:
            gain = min(0, gain)
        prompt = min(billed.cache_read, round(scale * min(simulated.cache_read, self.hidden(turn))))
        read = min(sent, max(billed.cache_read + gain, prompt))
        like = billed if billed.cache_write or billed.cache_write_long else simulated
        plain = rest = sent - read
        if like.cache_write or like.cache_write_long:
            plain = min(
                rest, max(0, billed.plain_input + round(scale * (simulated.plain_input - untrimmed.plain_input)))
            )
        long = (rest - plain) * like.cache_write_long // max(1, like.cache_write + like.cache_write_long)
        return replace(
            billed, plain_input=plain, cache_read=read, cache_write=rest - plain - long, cache_write_long=long
        )

    def fetching_again(self, turn: ReplayTurn, usage: Usage, missing: Sequence[Fact]) -> float | None:
        """An agent that lacks a fact makes one more request, and is sent the message that held it once more."""
        # A short number, such as a line to read from, matches earlier text by chance.
        wanted = (fact for fact in missing if fact.said_before(turn.index) and not _SHORT_NUMBER.fullmatch(fact.text))
        sources = [next(place for place in reversed(fact.places) if place[0] < turn.index) for fact in wanted]
        if not sources:
            return 0.0
        steps, meter = turn.context.steps, turn.context.memo.meter
        size = max(meter.steps([steps[index]])[0][steps[index].messages.index(message)] for index, message in sources)
        size, read = round(size * self.scales[turn]), usage.input_tokens if self.has_cache else 0
        bucket = "cache_write_long" if usage.cache_write_long else "cache_write" if usage.cache_write else "plain_input"
        extra = Usage(usage.input_tokens - read, read, output=_CALL_TOKENS, terms=usage.terms)
        return turn.model.cost(replace(extra, **{bucket: getattr(extra, bucket) + size}), turn.billed.at)


class CacheSimulation:
    """The prompt cache over one row's requests. Where usage is recorded, the bill says when it expired."""

    def __init__(self, conversation: ReplayLog, costs: Costs) -> None:
        self._costs, self._cache = (
            costs,
            cache_for(conversation.plan.cache, conversation.model, conversation.transcript),
        )
        self.enabled = self._cache is not None
        self._steps: Sequence[Step] = ()  # of the last request
        self._blocks: list[Block] = []
        self._ends = [0]  # the number of blocks in each prefix of the steps

    def send(self, turn: ReplayTurn, request: TrimmedSteps | None = None) -> Usage:
        """How the cache takes a request. None stands for the whole history."""
        total, memo = (request or turn).tokens + self._costs.hidden(turn), turn.context.memo
        if self._cache is None:
            return Usage(total)
        if turn.reply.log.prompt_edit:
            self._cache.clear()
        steps = request.steps if request else turn.history
        same, self._steps = shared_prefix(self._steps, steps), steps
        del self._ends[same + 1 :], self._blocks[self._ends[same] :]
        for step, sizes in zip(steps[same:], memo.meter.steps(steps[same:]), strict=True):
            self._blocks += memo.once(blocks_of, step, sizes)
            self._ends.append(len(self._blocks))
        at = None if self._costs.recorded else turn.billed.at
        marks = self._cache.marks_for(steps, request.sent_once if request else ())
        return self._cache.send(self._blocks, total, at, turn.context.transcript.envelope.tools, marks)
