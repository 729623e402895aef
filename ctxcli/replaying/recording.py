"""Records every request of a few conversations under every row, in a form small enough for a page.

Requests repeat one another, so each line of text, message and change is stored once and referred to by its index.
"""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

from ctxcli.core.markers import Note, note_kind
from ctxcli.core.transcript import Message, Step, Transcript
from ctxcli.engine.changes import Change, TrimmedSteps
from ctxcli.input.rereadable import Logs
from ctxcli.replaying.conversation import Context, Conversation, ConversationKey, ReplayTurn, key_of
from ctxcli.replaying.costs import Costs
from ctxcli.replaying.plan import Plan
from ctxcli.replaying.play import Player, RowByTurn
from ctxcli.replaying.result import Replay
from ctxcli.replaying.rows import Row
from ctxcli.replaying.stage_effects import StageEffects
from ctxcli.replaying.turn_detail import Fate, fate_of_sent, spoken

T = TypeVar("T", bound=Hashable)
Runs = tuple[int, ...]  # indexes in order, as pairs: the first of a run, and its length

_COSTLIEST = 3
_MOST_TURNS = 1500  # of all recorded conversations, which are replayed a second time
# Who said it, at the start of a note's line: a call with its result, a call alone, or a speaker.
_LABEL = re.compile(r"^\w+ \S+\(.*?\) -> |^\w+ (?=\S+\()|^[^\s:：][^:：]{0,40}(?:: |：)")
_TELLING = 20  # characters; a shorter line with no label could be from anywhere
_BETWEEN_QUOTES = re.compile(r'[…"]|(?<=[.!?]) |(?<=[。！？])')


class RecordedMessage(NamedTuple):
    number: int | None  # its position in the conversation; None for a note
    role: str
    tokens: int
    text: int
    fate: Fate = "kept"
    original: int | None = None  # the message that this is an edit of


class RecordedTurn(NamedTuple):
    context: int
    history: int  # how many of the context's messages came before the reply
    needed: int  # facts


class RecordedRequest(NamedTuple):
    sent: Runs  # messages
    changes: Runs
    fits: bool


class Indexes(dict[T, int]):
    """Numbers each new value. The keys, in order, are the table that the numbers refer to."""

    def __missing__(self, value: T) -> int:
        index = self[value] = len(self)
        return index


@dataclass
class Recording:
    key: ConversationKey
    lines: Indexes[str] = field(default_factory=Indexes)
    texts: Indexes[Runs] = field(default_factory=Indexes)  # of lines
    messages: Indexes[RecordedMessage] = field(default_factory=Indexes)
    changes: Indexes[tuple[str, str, str, Runs]] = field(default_factory=Indexes)  # stage, action, reason, messages
    quotes: dict[int, int | None] = field(default_factory=dict)  # for a line of a note, the text that it is from
    contexts: list[Runs] = field(default_factory=list)  # of messages
    turns: list[RecordedTurn] = field(default_factory=list)
    rows: list[RowByTurn] = field(default_factory=list)
    requests: list[dict[int, RecordedRequest]] = field(default_factory=list)  # by row and turn, but for estimated ones


def record_some(logs: Logs, result: Replay) -> list[Recording]:
    """The costliest conversations, then those in which most is lost, for as long as there is room. In that order."""
    best = result.recommendation.within_budget or 0
    by_size = sorted(result.figures, key=lambda one: one.size, reverse=True)
    by_loss = sorted(by_size[_COSTLIEST:], key=lambda one: (one.lost[best], any(one.lost)), reverse=True)
    places, room = Indexes[ConversationKey](), _MOST_TURNS
    for one in by_size[:_COSTLIEST] + by_loss:
        if one.turns <= room or not places:
            places[one.key], room = len(places), room - one.turns
    recordings = logs.each(partial(_record, result.plan, best, set(places)), "Recording", len(result.candidates))
    return sorted(filter(None, recordings), key=lambda one: places[one.key])


def _record(plan: Plan, best: int, keys: set[ConversationKey], transcript: Transcript) -> Recording | None:
    if key_of(transcript) not in keys:
        return None
    conversation = Conversation(transcript, replace(plan, list_lost=True))
    recorder, costs = _Recorder(conversation), Costs(conversation)
    made = recorder.recording
    made.rows.append(Player(conversation, costs, Row()).play_untrimmed())
    made.requests.append({})
    for index, options in enumerate(plan.candidates, 1):
        # The recommended row is the one that people look into, so it is not sampled if there is time.
        every_turn = index == best and len(conversation.turns) <= _MOST_TURNS
        conversation.plan = replace(conversation.plan, exact=plan.exact or every_turn)
        made.requests.append({})
        made.rows.append(Player(conversation, costs, Row.of(options)).play(options, lambda _: None, recorder.watch))
    return made


class _Recorder:
    def __init__(self, conversation: Conversation) -> None:
        self.recording = made = Recording(key_of(conversation.transcript))
        self._numbers = conversation.numbers
        self._logged: dict[Message, int] = {}
        self._texts: dict[str, int] = {}
        self._searched: dict[int, str] = {}  # the logged texts that a note could quote, each on one line
        self._changes: dict[int, tuple[Change, int]] = {}  # of the request before, by `id`
        self._step = lru_cache(maxsize=20_000)(self._messages_of)
        starts = {}
        for number, context in enumerate(conversation.contexts):
            indexes: list[int] = []
            for at, step in enumerate(context.steps):
                starts[context, at] = number, len(indexes)
                indexes += self._step(context, step)
                self._logged.update(zip(step.messages, self._step(context, step), strict=True))
            made.contexts.append(_runs(indexes))
        made.turns = [RecordedTurn(*starts[turn.context, turn.index], len(turn.needs)) for turn in conversation.turns]

    def watch(self, turn: ReplayTurn, request: TrimmedSteps, effects: StageEffects) -> None:
        sent = _runs(index for step in request.steps for index in self._step(turn.context, step))
        changes = effects.in_force() if request.fits else []
        self._changes = {id(one): self._changes.get(id(one)) or (one, self._change(one)) for one in changes}
        indexes = _runs(index for _, index in self._changes.values())
        self.recording.requests[-1][turn.number] = RecordedRequest(sent, indexes, request.fits)

    def _change(self, change: Change) -> int:
        messages = sorted(self._logged[m.as_read] for m in change.messages if m.as_read in self._logged)
        return self.recording.changes[change.stage, change.action, change.reason, _runs(messages)]

    def _messages_of(self, context: Context, step: Step) -> list[int]:
        indexes = []
        for message, tokens in zip(step.messages, context.memo.meter.steps([step])[0], strict=True):
            text = "\n".join(filter(None, [spoken(message), *(f"[{media.kind}]" for media in message.media)]))
            one = RecordedMessage(self._numbers.get(message.as_read), message.role, tokens, self._text(text))
            if step not in context.logged and message not in self._logged:
                one = one._replace(fate=fate_of_sent(message), original=self._logged.get(message.as_read))
                if note_kind(message) in (Note.SUMMARY, Note.RECALL):
                    self._find_quotes(text)
            elif one.text not in self._searched:
                self._searched[one.text] = " ".join(text.split())
            indexes.append(self.recording.messages[one])
        return indexes

    def _text(self, text: str) -> int:
        if text not in self._texts:
            made = self.recording
            self._texts[text] = made.texts[_runs(map(made.lines.__getitem__, text.split("\n")))]
        return self._texts[text]

    def _find_quotes(self, note: str) -> None:
        for line in note.split("\n")[1:]:
            if (index := self.recording.lines[line]) not in self.recording.quotes:
                telling = len(line) >= _TELLING or _LABEL.match(line)
                self.recording.quotes[index] = _source_of(line, self._searched) if telling else None


def _source_of(line: str, texts: dict[int, str]) -> int | None:
    """The text that holds most of this line of a note, and at least half of it. Of equals, the shortest."""
    pieces = [piece.strip() for piece in _BETWEEN_QUOTES.split(" ".join(_LABEL.sub("", line, 1).split()))]
    pieces = sorted((piece for piece in pieces if any(map(str.isalnum, piece))), key=len, reverse=True)
    holders = {index: text for piece in pieces[:2] for index, text in texts.items() if piece in text}
    held = {index: sum(len(piece) for piece in pieces if piece in text) for index, text in holders.items()}
    best = max(held, key=lambda index: (held[index], -len(texts[index])), default=None)
    return best if best is not None and 2 * held[best] >= sum(map(len, pieces)) else None


def _runs(indexes: Iterable[int]) -> Runs:
    runs: list[int] = []
    for index in indexes:
        if runs and runs[-2] + runs[-1] == index:
            runs[-1] += 1
        else:
            runs += index, 1
    return tuple(runs)
