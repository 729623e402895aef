"""One trimmed request, read against the log: what became of each message, and why a fact is missing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from ctxcli import formats
from ctxcli.core.transcript import Message, Step
from ctxcli.engine.changes import Change, TrimmedSteps
from ctxcli.replaying.conversation import Conversation, ReplayTurn
from ctxcli.replaying.retention import Fact
from ctxcli.replaying.rows import LostFact
from ctxcli.replaying.stage_effects import StageEffects

Fate = Literal["kept", "shortened", "merged", "dropped", "added"]

_EXCERPT = 120  # characters


@dataclass(frozen=True)
class MessageDetail:
    fate: Fate
    role: str
    message: int | None  # its position in the conversation; None for a note
    line: int | None
    tokens: int
    text: str
    stage: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class TurnDetail:
    turn: int
    tokens: int
    untrimmed_tokens: int
    fits: bool
    request: Any  # as `ctx trim` prints it
    sent: list[MessageDetail]
    dropped: list[MessageDetail]
    reply: str
    needed: list[str]
    lost: list[LostFact]


@dataclass
class TrimmedTurn:
    """It holds only until `effects` records the next request."""

    conversation: Conversation
    turn: ReplayTurn
    request: TrimmedSteps
    effects: StageEffects

    @cached_property
    def sent(self) -> set[Step]:
        return set(self.request.steps)

    @cached_property
    def written(self) -> set[Step]:
        """The steps of the request that ctx wrote or edited."""
        return self.sent - self.turn.context.logged

    @cached_property
    def missing(self) -> list[Fact]:
        """The turn's needs that nothing in the request holds. A request that cannot be sent meets no expectation."""
        if not self.request.fits:
            return [fact for fact in self.turn.needs if fact.expected]
        if not (doubtful := [fact for fact in self.turn.needs if fact.holders.isdisjoint(self.sent)]):
            return []
        written = "\n".join([self.conversation.texts[message] for step in self.written for message in step.messages])
        return [fact for fact in doubtful if not fact.is_in(written)]

    @cached_property
    def causes(self) -> dict[Message, Change]:
        return self.effects.causes() if self.request.fits else {}

    @cached_property
    def lost(self) -> list[LostFact]:
        return [lost_fact(self.conversation, self.turn, fact, *self._why_lost(fact)) for fact in self.missing]

    def _why_lost(self, fact: Fact) -> tuple[str, ...]:
        """The stage that last changed the message that the fact came from, and a sentence on what it did."""
        if not fact.said_before(self.turn.index):
            return ()
        if not self.request.fits:
            return "budget", "the request cannot fit the budget"
        source = fact.places[0][1]
        if not (cause := self.causes.get(source)):
            return "order", "its message was logged only after this request"
        if cause.action == "shortened":
            return cause.stage, f"the {cause.stage} stage shortened its message, and cut this part"
        left_out = ", and the note quotes other parts of it" * (source in self.effects.quoted(self.written))
        return cause.stage, f"the {cause.stage} stage dropped its message{left_out}"

    def detail(self) -> TurnDetail:
        turn, request = self.turn, self.request
        sent = {message.as_read: message for step in request.steps for message in step.messages}

        def details(steps: Sequence[Step]) -> Iterator[MessageDetail]:
            for step, sizes in zip(steps, turn.context.memo.meter.steps(steps), strict=True):
                for message, size in zip(step.messages, sizes, strict=True):
                    logged, cause = message.as_read, self.causes.get(message.as_read)
                    absent: Fate = "merged" if cause and cause.action == "merged" else "dropped"
                    fate = fate_of_sent(sent[logged]) if logged in sent else absent
                    place = (self.conversation.numbers.get(logged), message.line or None)
                    why = (cause.stage, cause.reason) if cause else (None, None)
                    yield MessageDetail(fate, message.role, *place, size, spoken(message), *why)

        return TurnDetail(
            turn.number,
            request.tokens,
            turn.tokens,
            request.fits,
            formats.write(turn.context.transcript, request.steps),
            list(details(request.steps)),
            [message for message in details(turn.history) if message.fate == "dropped"],
            spoken(turn.reply),
            [fact.text for fact in turn.needs],
            self.lost,
        )


def lost_fact(
    conversation: Conversation,
    turn: ReplayTurn,
    fact: Fact,
    stage: str = "not in the log",
    reason: str = "no earlier message holds it",
) -> LostFact:
    where = (conversation.transcript.id, turn.number, _around(turn.question.text if turn.question else ""), fact.text)
    if not fact.said_before(turn.index):
        return LostFact(*where, None, None, None, "", stage, fact.expected, reason)
    source = fact.places[0][1]
    place = (source.role, conversation.numbers[source], source.line or None)
    return LostFact(*where, *place, _around(conversation.texts[source], fact.text), stage, fact.expected, reason)


def _around(text: str, value: str = "") -> str:
    start = max(0, text.find(value) - _EXCERPT // 4)
    end = start + _EXCERPT
    return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))


def spoken(message: Message) -> str:
    return "\n".join(filter(None, (message.text, *(f"{call.name}({call.arguments})" for call in message.calls))))


def fate_of_sent(message: Message) -> Fate:
    if message.raw is None:
        return "added"
    logged = message.as_read
    whole = logged.text in message.text and (message.media, message.calls) == (logged.media, logged.calls)
    return "kept" if whole else "shortened"
