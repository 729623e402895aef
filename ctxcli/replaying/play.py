"""Plays one conversation turn by turn, under every strategy of a plan."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ctxcli.core.transcript import Transcript
from ctxcli.core.usage import Usage
from ctxcli.counting.billing import Billing
from ctxcli.counting.conversation import bill_of
from ctxcli.engine.changes import TrimmedSteps
from ctxcli.engine.settings import Settings
from ctxcli.pricing import Catalog, Model
from ctxcli.replaying.conversation import Conversation, ConversationKey, ReplayTurn, key_of
from ctxcli.replaying.costs import Costs, price, without_cache
from ctxcli.replaying.plan import Plan
from ctxcli.replaying.retention import Fact
from ctxcli.replaying.rows import LostFact, Row, plus
from ctxcli.replaying.sampling import TurnSample
from ctxcli.replaying.stage_effects import StageEffects

NEVER_SAID = "not in the log"
_EXCERPT = 120  # characters

Watch = Callable[[ReplayTurn, TrimmedSteps, StageEffects], None]


@dataclass
class RowByTurn:
    """One strategy on one conversation."""

    row: Row
    tokens: list[int] = field(default_factory=list)  # of each request's logged messages, which the budget limits
    costs: list[float | None] = field(default_factory=list)
    warnings: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True)
class PlayedConversation:
    """All strategies on one conversation, with no trimming first."""

    key: ConversationKey
    model: Model
    played: list[RowByTurn]
    exact: bool  # its token counts
    cached: bool
    has_usage: bool  # the log records some
    uses_usage: bool  # and the rows are priced from it
    billed_usd: float | None
    differs_from_version_1: bool  # in its needed facts
    checked: list[int]  # the indexes of the expectations that were checked here


def play_all(
    plan: Plan, candidates: Sequence[Settings], transcript: Transcript, advance: Callable[[int], None] | None = None
) -> PlayedConversation:
    """`advance` is told of turns as they are done, once for each of the candidates."""
    conversation = Conversation(transcript, plan)
    costs = Costs(conversation)
    none = Player(conversation, costs, Row()).play_untrimmed()
    played, unchanged = [none], None
    advance = advance or (lambda _: None)
    for options in candidates:
        # What fits and is in order comes back unchanged, so one strategy that shows this speaks for the rest.
        fits = none.row.peak_tokens <= (options.max_tokens or 0) and not (options.pipeline.limits or options.adds)
        row = Row.of(options)
        if fits and unchanged:
            played.append(replace(unchanged, row=replace(unchanged.row, **row.identity(), pipeline=row.pipeline)))
            advance(len(conversation.turns))
            continue
        played.append(Player(conversation, costs, row).play(options, advance))
        if fits and not row.stages and any(stage.name == "order" for stage in options.pipeline.stages):
            unchanged = played[-1]
    has_usage = any(turn.reply.log.usage for turn in conversation.turns)
    billed = none.row.cost_usd
    if has_usage and not costs.recorded:
        billing = Billing(transcript, plan.catalog, plan.model)
        billed = bill_of(billing, billing.bare_turns()).totals.cost_usd
    pricing = conversation.billing.meter.exact, costs.has_cache, has_usage, costs.recorded, billed
    differs = any(context.facts.differs_from_version_1 for context in conversation.contexts)
    return PlayedConversation(key_of(transcript), conversation.model, played, *pricing, differs, conversation.checked)


def with_effects(
    conversation: Conversation, options: Settings, effects: StageEffects, skip: Container[int] = ()
) -> Iterator[tuple[ReplayTurn, TrimmedSteps]]:
    """Each request, with `effects` brought up to it."""
    context = None
    for turn, request in conversation.requests(options, skip):
        if turn.context is not context:
            effects.restart()
            context = turn.context
        effects.record(request, turn.tokens)
        yield turn, request


class Player:
    """Adds up one row over one conversation."""

    def __init__(self, conversation: Conversation, costs: Costs, row: Row) -> None:
        self.result = RowByTurn(row)
        self._conversation, self._costs = conversation, costs

    def play_untrimmed(self) -> RowByTurn:
        for turn in self._conversation.turns:
            self._pay(turn, turn.tokens, turn.billed.usage)
            self._count_facts(turn, [fact for fact in turn.needs if not fact.said_before(turn.index)], None)
        return self.result

    def play(self, options: Settings, advance: Callable[[int], None], watch: Watch | None = None) -> RowByTurn:
        """`watch` is shown each request that is really trimmed, and not estimated."""
        row, effects = self.result.row, StageEffects(options.stable)
        sample = TurnSample(self._conversation, options, self._costs)
        requests = with_effects(self._conversation, options, effects, sample.skipped)
        facts_tried = facts_lost = facts_skipped = 0
        for turn, request, tokens, fits, cache in sample.sized(requests):
            usage = self._costs.usage(turn, tokens, cache)
            self._pay(turn, tokens, usage, fits)
            if request is None:
                self._count_facts(turn, [], None)
                facts_skipped += len(turn.needs) * (turn.number in sample.to_trim)
            else:
                missing = self._measure(turn, request, usage, effects, sample)
                if watch:
                    watch(turn, request, effects)
                facts_tried += sum(not fact.expected for fact in turn.needs)
                facts_lost += sum(not fact.expected for fact in missing)
            advance(1)
        row.facts_kept -= round(facts_skipped * facts_lost / max(1, facts_tried))
        row.stages, row.sampled = effects.figures(self._conversation.numbers, sample.weight), bool(sample.skipped)
        return self.result

    def _pay(self, turn: ReplayTurn, tokens: int, usage: Usage, fits: bool = True) -> None:
        row, cost = self.result.row, price(turn, usage)
        row.requests += 1
        row.trimmed_requests += tokens != turn.tokens
        row.input_tokens += usage.input_tokens
        row.cached_tokens += usage.cache_read
        row.output_tokens += usage.output_tokens
        row.cost_usd = plus(row.cost_usd, cost)
        row.uncached_cost_usd = plus(row.uncached_cost_usd, price(turn, without_cache(usage)))
        row.peak_tokens = max(row.peak_tokens, tokens)
        row.overflows += not fits or usage.input_tokens > self._most_input(turn)
        self.result.tokens.append(tokens)
        self.result.costs.append(cost)

    def _most_input(self, turn: ReplayTurn) -> float:
        """A request that was billed did fit, unless the user asks about another model or window."""
        limit, billed = turn.model.max_input or math.inf, turn.billed.usage.input_tokens
        accepted = billed > limit and turn.billed.recorded and not self._conversation.plan.model
        return billed if accepted and Catalog().model(turn.model.name).max_input == limit else limit

    def _measure(
        self, turn: ReplayTurn, request: TrimmedSteps, usage: Usage, effects: StageEffects, sample: TurnSample
    ) -> list[Fact]:
        """Takes in what the request lacks, and the model calls that it took. Returns the missing facts."""
        row, sent, model = self.result.row, set(request.steps), self._conversation.plan.summary_model
        missing = self._conversation.missing(turn, sent)
        self._count_facts(turn, missing, effects)
        again = self._costs.fetching_again(turn, usage, missing)
        row.refetch_cost_usd = plus(row.refetch_cost_usd, again and sample.fact_weight * again)
        if request.tokens != turn.tokens:
            kept, said = turn.context.user_words.kept(turn.index, sent, sent - turn.context.logged)
            row.user_words_kept += round(sample.weight * kept)
            row.user_words += round(sample.weight * said)
        self.result.warnings.update(dict.fromkeys(request.changelog.warnings))
        for call in request.changelog.calls:
            cost = model.cost(call) if model else None
            row.summary_calls += 1
            row.summary_cost_usd = plus(row.summary_cost_usd, cost)
            row.cost_usd = plus(row.cost_usd, cost)
            row.uncached_cost_usd = plus(row.uncached_cost_usd, cost)
            self.result.costs[-1] = plus(self.result.costs[-1], cost)
        return missing

    def _count_facts(self, turn: ReplayTurn, missing: list[Fact], effects: StageEffects | None) -> None:
        row, expected = self.result.row, sum(fact.expected for fact in turn.needs)
        row.facts_needed += len(turn.needs)
        row.facts_kept += len(turn.needs) - len(missing)
        row.expectations += expected
        row.expectations_met += expected - sum(fact.expected for fact in missing)
        if self._conversation.plan.list_lost:
            row.lost += [lost_fact(self._conversation, turn, fact, effects) for fact in missing]


def lost_fact(conversation: Conversation, turn: ReplayTurn, fact: Fact, effects: StageEffects | None) -> LostFact:
    question = _around(turn.question.text, "") if turn.question else ""
    where = (conversation.transcript.id, turn.number, question, fact.text)
    if not fact.said_before(turn.index) or effects is None:
        return LostFact(*where, None, None, None, "", NEVER_SAID, fact.expected)
    source, texts = fact.places[0][1], conversation.texts
    origin = (source.role, conversation.numbers[source], source.line or None, _around(texts[source], fact.text))
    return LostFact(*where, *origin, effects.removed_by(fact, texts), fact.expected)


def _around(text: str, value: str) -> str:
    start = max(0, text.find(value) - _EXCERPT // 4)
    end = start + _EXCERPT
    return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
