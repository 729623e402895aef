"""A closer look at one conversation: what became of each message at one turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ctxcli import formats
from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Message, Step, Transcript
from ctxcli.engine.settings import Settings
from ctxcli.replaying.conversation import Conversation
from ctxcli.replaying.plan import Plan
from ctxcli.replaying.play import lost_fact, with_effects
from ctxcli.replaying.rows import LostFact
from ctxcli.replaying.stage_effects import StageEffects

Fate = Literal["kept", "shortened", "merged", "dropped", "added"]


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


def spoken(message: Message) -> str:
    return "\n".join(filter(None, (message.text, *(f"{call.name}({call.arguments})" for call in message.calls))))


def fate_of_sent(message: Message) -> Fate:
    if message.raw is None:
        return "added"
    logged = message.as_read
    whole = message is logged or (logged.text in message.text and message.media == logged.media)
    return "kept" if whole else "shortened"


def show_turn(plan: Plan, candidates: Sequence[Settings], number: int, transcript: Transcript) -> list[TurnDetail]:
    """That turn under each of the candidates. Nothing for a conversation with no turns, which a replay leaves out."""
    conversation = Conversation(transcript, plan)
    if not conversation.turns:
        return []
    if number > len(conversation.turns):
        raise CtxError(f"there is no turn {number}", transcript.place(), f"The last is {len(conversation.turns)}.")
    return [_turn_detail(conversation, options, number) for options in candidates]


def _turn_detail(conversation: Conversation, options: Settings, number: int) -> TurnDetail:
    effects = StageEffects(options.stable)
    turn, request = next(one for one in with_effects(conversation, options, effects) if one[0].number == number)
    causes = effects.causes() if request.fits else {}
    sent = {message.as_read: message for step in request.steps for message in step.messages}
    longer = [message.text for logged, message in sent.items() if len(message.text) > len(logged.text)]

    def fate(logged: Message) -> Fate:
        if logged in sent:
            return fate_of_sent(sent[logged])
        return "merged" if logged.text and any(f"\n\n{logged.text}" in text for text in longer) else "dropped"

    def messages(steps: Sequence[Step]) -> Iterator[MessageDetail]:
        for step, sizes in zip(steps, turn.context.memo.meter.steps(steps), strict=True):
            for message, size in zip(step.messages, sizes, strict=True):
                cause = causes.get(message.as_read)
                why = (cause.stage, cause.reason) if cause else (None, None)
                place = (conversation.numbers.get(message.as_read), message.line or None)
                yield MessageDetail(fate(message.as_read), message.role, *place, size, spoken(message), *why)

    return TurnDetail(
        turn.number,
        request.tokens,
        turn.tokens,
        request.fits,
        formats.write(turn.context.transcript, request.steps),
        list(messages(request.steps)),
        [message for message in messages(turn.history) if message.fate == "dropped"],
        spoken(turn.reply),
        [fact.text for fact in turn.needs],
        [lost_fact(conversation, turn, fact, effects) for fact in conversation.missing(turn, set(request.steps))],
    )
