"""Records a conversation's requests under every row, in a form small enough for a page.

Requests repeat one another, so each line of text, message and change is stored once and referred to by its index.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeVar

from ctxcli.core.transcript import Message, Step
from ctxcli.engine.edits import Change
from ctxcli.replaying.conversation import ReplayLog, Stretch
from ctxcli.replaying.trimmed_turn import Fate, TrimmedTurn, fate_of_sent, spoken

T = TypeVar("T", bound=Hashable)
Runs = tuple[int, ...]  # indexes in order, as pairs: the first of a run, and its length


class RecordedMessage(NamedTuple):
    number: int | None  # its position in the conversation; None for a note
    role: str
    tokens: int
    text: int
    fate: Fate
    original: int | None  # the message that this is an edit of


class RecordedTurn(NamedTuple):
    context: int
    history: int  # how many of the context's messages came before the reply
    needed: int  # facts


class RecordedRequest(NamedTuple):
    sent: Runs  # messages
    changes: Runs
    quoted: Runs  # the messages that its notes quote from
    fits: bool


class Indexes(dict[T, int]):
    """Numbers each new value. The keys, in order, are the table that the numbers refer to."""

    def __missing__(self, value: T) -> int:
        index = self[value] = len(self)
        return index


@dataclass
class Recording:
    lines: Indexes[str] = field(default_factory=Indexes)
    texts: Indexes[Runs] = field(default_factory=Indexes)  # of lines
    messages: Indexes[RecordedMessage] = field(default_factory=Indexes)
    changes: Indexes[tuple[str, str, str, Runs]] = field(default_factory=Indexes)  # stage, action, reason, messages
    contexts: list[Runs] = field(default_factory=list)  # of messages
    turns: list[RecordedTurn] = field(default_factory=list)


class Recorder:
    def __init__(self, conversation: ReplayLog) -> None:
        self.recording = made = Recording()
        self._numbers = conversation.numbers
        self._logged: dict[Message, int] = {}
        self._changes: dict[int, tuple[Change, int]] = {}  # of the request before, by `id`
        self._step, self._text = lru_cache(20_000)(self._messages_of), lru_cache(20_000)(self._lines_of)
        starts = {}
        for number, context in enumerate(conversation.contexts):
            indexes: list[int] = []
            for at, step in enumerate(context.steps):
                starts[context, at] = number, len(indexes)
                indexes += self._step(context, step)
                self._logged.update(zip(step.messages, self._step(context, step), strict=True))
            made.contexts.append(_runs(indexes))
        made.turns = [RecordedTurn(*starts[turn.context, turn.index], len(turn.needs)) for turn in conversation.turns]

    def record(self, trimmed: TrimmedTurn) -> RecordedRequest:
        request, effects = trimmed.request, trimmed.effects
        sent = _runs(index for step in request.steps for index in self._step(trimmed.turn.context, step))
        changes = effects.in_force() if request.fits else []
        self._changes = {id(one): self._changes.get(id(one)) or (one, self._change(one)) for one in changes}
        indexes = _runs(index for _, index in self._changes.values())
        return RecordedRequest(sent, indexes, self._indexes(effects.quoted(trimmed.written)), request.fits)

    def _change(self, change: Change) -> int:
        return self.recording.changes[change.stage, change.action, change.reason, self._indexes(change.messages)]

    def _indexes(self, messages: Iterable[Message]) -> Runs:
        return _runs(sorted(self._logged[one.as_read] for one in messages if one.as_read in self._logged))

    def _messages_of(self, context: Stretch, step: Step) -> list[int]:
        indexes = []
        for message, tokens in zip(step.messages, context.memo.meter.steps([step])[0], strict=True):
            text = "\n".join(filter(None, [spoken(message), *(f"[{media.kind}]" for media in message.media)]))
            is_logged = step in context.logged or message in self._logged
            edit = ("kept", None) if is_logged else (fate_of_sent(message), self._logged.get(message.as_read))
            number = self._numbers.get(message.as_read)
            indexes.append(
                self.recording.messages[RecordedMessage(number, message.role, tokens, self._text(text), *edit)]
            )
        return indexes

    def _lines_of(self, text: str) -> int:
        return self.recording.texts[_runs(map(self.recording.lines.__getitem__, text.split("\n")))]


def _runs(indexes: Iterable[int]) -> Runs:
    runs: list[int] = []
    for index in indexes:
        if runs and runs[-2] + runs[-1] == index:
            runs[-1] += 1
        else:
            runs += index, 1
    return tuple(runs)
