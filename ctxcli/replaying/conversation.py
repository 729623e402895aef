"""One conversation made ready for replay. Every strategy shares its token counts, its bill and its needed facts."""

from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice, takewhile

from ctxcli.core.markers import Note
from ctxcli.core.transcript import Message, Step, Transcript
from ctxcli.counting.billing import Billing
from ctxcli.counting.conversation import message_numbers
from ctxcli.counting.result import Turn as BilledTurn
from ctxcli.engine.edits import Change, ChangeLog, TrimmedSteps
from ctxcli.engine.memo import Memo
from ctxcli.engine.session import Session
from ctxcli.engine.settings import Settings, Summarizer, SummaryRequest, WrittenSummary
from ctxcli.pricing import Catalog, Model
from ctxcli.pricing.cache import cache_enabled
from ctxcli.replaying.plan import Plan
from ctxcli.replaying.retention import Fact, FactFinder, Texts, UserWords
from ctxcli.tokens import meter_for, requests_in

_PER_REQUEST = ("order", "repair", "last resort")  # stages
_UNUSED_ROOM = 64  # tokens; a cut comes before the budget by as much as a recall note leaves of its room
_LONGEST_RUN = 32  # turns, whose requests are held at once


class Stretch:
    """A part of the conversation in which the history only grew. A compaction or a rewind starts another."""

    def __init__(self, transcript: Transcript, memo: Memo, facts: FactFinder) -> None:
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
    question: str
    billed: BilledTurn  # as `ctx count` has it
    model: Model  # whose prices apply: a conversation can change model part of the way through
    acts: bool  # the reply runs a tool or a command

    @property
    def reply(self) -> Message:
        return self.context.steps[self.index].head

    @property
    def history(self) -> Sequence[Step]:
        return self.context.steps[: self.index]


class ReplayLog:
    def __init__(self, transcript: Transcript, plan: Plan) -> None:
        self.transcript, self.plan = transcript, plan
        self.model = plan.catalog.model_for(transcript, plan.model)
        # Recorded usage cannot say what another cache mode would have cost.
        other_cache = len({cache_enabled(mode, self.model, transcript) for mode in ("auto", plan.cache)}) > 1
        # Nor can the bill of a request that the proxy trimmed say what the whole history would have.
        was_trimmed = any(step.head.log.sent_tokens for steps in transcript.contexts for step in steps)
        recount = plan.recount or other_cache or was_trimmed
        self.billing = Billing(transcript, plan.catalog, plan.model, plan.cache, recount, guess_cache=True)
        self.texts = Texts()
        self.contexts: list[Stretch] = []
        self.turns: list[ReplayTurn] = []
        billed = iter(self.billing.turns(with_shares=False))
        memo, counted_with = Memo(self.billing.meter), transcript.envelope
        for steps, envelope in zip(transcript.contexts, transcript.envelopes, strict=True):
            if envelope != counted_with:
                memo, counted_with = Memo(meter_for(self.model, envelope)), envelope
            alone = replace(transcript, steps=steps, envelope=envelope, earlier=(), earlier_envelopes=())
            self.contexts.append(Stretch(alone, memo, FactFinder(steps, self.texts)))
            self._add_turns(self.contexts[-1], billed)
        self._is_agent = any(turn.acts for turn in self.turns)
        self.checked: list[int] = []  # the indexes of the expectations that found their turn here
        for index, wanted in enumerate(plan.expectations):
            if wanted.is_for(transcript) and (wanted.turn or 1) <= len(self.turns):
                turn = self.turns[(wanted.turn or 0) - 1]
                turn.needs[:] = [fact for fact in turn.needs if fact.text != wanted.text]
                turn.needs.append(turn.context.facts.expected(wanted.text))
                self.checked.append(index)

    def _add_turns(self, context: Stretch, billed: Iterator[BilledTurn]) -> None:
        question, seen, steps = "", 0, context.steps
        for request, needs in zip(requests_in(steps, context.memo.meter), context.facts.each_turn(), strict=True):
            index, bill = request.position, next(billed)
            question = next((s.head.text for s in reversed(steps[seen:index]) if s.head.role == "user"), question)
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

    def recalls(self, options: Settings) -> bool:
        """Whether stable requests get a note for their question. An agent's do not."""
        return not self._is_agent and any(stage.recalls for stage in options.pipeline.stages)

    def requests(
        self, options: Settings, only: Container[int] | None = None
    ) -> Iterator[tuple[ReplayTurn, TrimmedSteps]]:
        """What `ctx trim` gives at each turn.

        With `only`, the turns with other numbers are left out or, in a stable row, keep the last of those turns' notes.
        """
        if self.plan.user and self.transcript.user not in (None, self.plan.user):
            options = replace(options, memory=None)
        if summarizer := options.summarizer:
            options = replace(options, summarizer=_PaidOnce(summarizer))
        wanted = (turn for turn in self.turns if only is None or options.stable or turn.number in only)
        for context, turns in groupby(wanted, lambda turn: turn.context):
            yield from self._requests_in(context, deque(turns), options, only)

    def _requests_in(
        self, context: Stretch, waiting: deque[ReplayTurn], options: Settings, only: Container[int] | None
    ) -> Iterator[tuple[ReplayTurn, TrimmedSteps]]:
        """Until the next cut, a request only grows. So the engine makes the first and the last of such a run."""

        def trim(turn: ReplayTurn) -> TrimmedSteps:
            return session.trim(session.sent_before(context.steps, turn.index), only_new=True)

        session, ahead = Session(context.transcript, self.model, context.memo, options), None
        is_plain = not (options.adds or options.pipeline.limits or options.summarizer or options.max_tokens == "auto")
        grows_after_a_cut = options.stable and not (self._is_agent or self.recalls(options))
        while waiting:
            turn = waiting.popleft()
            request, ahead, run = ahead or trim(turn), None, []
            yield turn, request
            if only is not None and options.stable:
                run = _grown(turn, request, takewhile(lambda later: later.number not in only, waiting), _UNUSED_ROOM)
            elif only is None and is_plain and (grows_after_a_cut or request.tokens == turn.tokens):
                run = _grown(turn, request, waiting)
                if run and (ahead := trim(waiting[len(run) - 1])).steps != run.pop().steps:  # something was mended
                    session = Session(context.transcript, self.model, context.memo, options)
                    run, ahead, is_plain = [], None, False
            yield from ((waiting.popleft(), grown) for grown in run)


def lasts(change: Change) -> bool:
    """Whether the change is part of a stable cut. Any other is made anew for each request."""
    return change.stage not in _PER_REQUEST and (change.action != "added" or change.note is Note.SUMMARY)


def _grown(turn: ReplayTurn, request: TrimmedSteps, later: Iterable[ReplayTurn], spare: int = 0) -> list[TrimmedSteps]:
    """The requests of later turns, for as long as this one stays within its budget with their steps added."""
    run = []
    changelog = ChangeLog([change for change in request.changelog.changes if not lasts(change)])
    for other in islice(later, _LONGEST_RUN if request.fits else 0):
        new = turn.context.steps[turn.index : other.index]
        steps, sent_once = [*request.steps, *new], tuple(at + len(new) for at in request.sent_once)
        for old, at in reversed(list(zip(request.sent_once, sent_once, strict=True))):
            steps.insert(at, steps.pop(old))
        tokens = turn.context.memo.meter.request(steps)
        if tokens + spare > request.budget or any(step.late for step in new):
            break
        run.append(replace(request, steps=tuple(steps), tokens=tokens, changelog=changelog, sent_once=sent_once))
    return run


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
