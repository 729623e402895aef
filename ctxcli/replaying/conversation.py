"""One conversation made ready for replay. Every strategy shares its token counts, its bill and its needed facts."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from ctxcli.core.transcript import Message, Step, Transcript
from ctxcli.counting.billing import Billing
from ctxcli.counting.conversation import message_numbers
from ctxcli.counting.result import Turn as BilledTurn
from ctxcli.engine.changes import TrimmedSteps
from ctxcli.engine.memo import Memo
from ctxcli.engine.services import Summarizer, SummaryRequest, WrittenSummary
from ctxcli.engine.session import Session
from ctxcli.engine.settings import Settings
from ctxcli.pricing import Catalog, Model
from ctxcli.pricing.cache import cache_enabled
from ctxcli.replaying.plan import Plan
from ctxcli.replaying.retention import Fact, NeededFacts, Texts, UserWords
from ctxcli.tokens import meter_for, requests_in


class Stretch:
    """A part of the conversation in which the history only grew. A compaction or a rewind starts another."""

    def __init__(self, transcript: Transcript, memo: Memo, facts: NeededFacts) -> None:
        self.transcript, self.memo, self.facts = transcript, memo, facts
        self.steps, self.logged = transcript.steps, frozenset(transcript.steps)
        self.user_words = UserWords(self.steps, facts.kinds)


@dataclass(frozen=True, slots=True, eq=False)
class ReplayTurn:
    number: int  # from 1, as `ctx count` numbers them
    context: Stretch
    index: int  # of the reply in the context
    tokens: int  # of the logged messages, untrimmed
    needs: list[Fact]
    question: Message | None
    billed: BilledTurn  # as `ctx count` has it
    model: Model  # whose prices apply: a conversation can change model part of the way through
    acts: bool  # the reply runs a tool or a command

    @property
    def reply(self) -> Message:
        return self.context.steps[self.index].head

    @property
    def history(self) -> Sequence[Step]:
        return self.context.steps[: self.index]


class Conversation:
    def __init__(self, transcript: Transcript, plan: Plan) -> None:
        self.transcript, self.plan = transcript, plan
        self.model = plan.catalog.model_for(transcript, plan.model)
        # Recorded usage cannot say what another cache mode would have cost.
        other_cache = len({cache_enabled(mode, self.model, transcript) for mode in ("auto", plan.cache)}) > 1
        # Nor can the bill of a request that the proxy trimmed say what the whole history would have.
        was_trimmed = any(step.head.log.sent_tokens for steps in transcript.contexts for step in steps)
        recount = plan.recount or other_cache or was_trimmed
        self.billing = Billing(transcript, plan.catalog, plan.model, plan.cache, recount)
        self.texts = Texts()
        self.contexts: list[Stretch] = []
        self.turns: list[ReplayTurn] = []
        billed = iter(self.billing.turns(with_shares=False))
        memo, counted_with = Memo(self.billing.meter), transcript.envelope
        for steps, envelope in zip(transcript.contexts, transcript.envelopes, strict=True):
            if envelope != counted_with:
                memo, counted_with = Memo(meter_for(self.model, envelope)), envelope
            alone = replace(transcript, steps=steps, envelope=envelope, earlier=(), earlier_envelopes=())
            self.contexts.append(Stretch(alone, memo, NeededFacts(steps, self.texts)))
            self._add_turns(self.contexts[-1], billed)
        self.checked: list[int] = []  # the indexes of the expectations that found their turn here
        for index, wanted in enumerate(plan.expectations):
            if wanted.is_for(transcript) and (wanted.turn or 1) <= len(self.turns):
                turn = self.turns[(wanted.turn or 0) - 1]
                turn.needs[:] = [fact for fact in turn.needs if fact.text != wanted.text]
                turn.needs.append(turn.context.facts.expected(wanted.text))
                self.checked.append(index)

    def _add_turns(self, context: Stretch, billed: Iterator[BilledTurn]) -> None:
        question, seen, steps = None, 0, context.steps
        for request, needs in zip(requests_in(steps, context.memo.meter), context.facts.each_turn(), strict=True):
            index, bill = request.position, next(billed)
            question = next((s.head for s in reversed(steps[seen:index]) if s.head.role == "user"), question)
            seen, model = index, self.model if bill.model == self.model.name else self.plan.catalog.model(bill.model)
            asked = (request.tokens, needs, question)
            self.turns.append(ReplayTurn(bill.number, context, index, *asked, bill, model, context.facts.acts(index)))

    @cached_property
    def numbers(self) -> dict[Message, int]:
        return message_numbers(self.transcript)

    def turns_to_trim(self, options: Settings) -> list[int]:
        """The numbers of the turns whose request these options may change."""
        always = options.pipeline.limits or options.adds
        most = options.max_tokens if isinstance(options.max_tokens, int) else 0
        return [turn.number for turn in self.turns if always or turn.tokens > most]

    def overflows(self, turn: ReplayTurn, tokens: int) -> bool:
        """Whether so much input is over the model's limit. What was billed did fit, unless the user sets the limit."""
        if tokens <= (limit := turn.model.max_input or tokens):
            return False
        was_accepted = turn.billed.recorded and tokens <= turn.billed.usage.input_tokens and not self.plan.model
        return not (was_accepted and Catalog().model(turn.model.name).max_input == limit)

    def requests(
        self, options: Settings, only: Container[int] | None = None
    ) -> Iterator[tuple[ReplayTurn, TrimmedSteps]]:
        """What `ctx trim` gives at each turn, or at those whose numbers are in `only`."""
        if self.plan.user and self.transcript.user not in (None, self.plan.user):
            options = replace(options, memory=None)
        if summarizer := options.summarizer:
            options = replace(options, summarizer=_PaidOnce(summarizer))
        for context, turns in groupby(self.turns, lambda turn: turn.context):
            session = Session(context.transcript, self.model, context.memo, options)
            for turn in turns:
                if only is None or turn.number in only:
                    yield turn, session.trim(session.sent_before(context.steps, turn.index), only_new=True)


class _PaidOnce:
    """In production a summary that is asked for again comes from the cache, so a row pays for it once."""

    def __init__(self, summarizer: Summarizer) -> None:
        self._summarizer = summarizer
        self._written: dict[SummaryRequest, WrittenSummary] = {}

    def summarize(self, request: SummaryRequest) -> WrittenSummary:
        if request in self._written:
            return self._written[request]
        written = self._summarizer.summarize(request)
        self._written[request] = replace(written, calls=())
        return written
