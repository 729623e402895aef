"""Reads trimmed requests against the log: each stage's work, each message's fate, and why a fact is missing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Literal

from ctxcli import formats
from ctxcli.core.markers import Note
from ctxcli.core.transcript import Json, Message, Step
from ctxcli.engine.edits import Change, TrimmedSteps
from ctxcli.replaying.conversation import ReplayLog, ReplayTurn, lasts
from ctxcli.replaying.retention import Fact
from ctxcli.replaying.rows import LostFact, StageFigures

Fate = Literal["kept", "shortened", "added"]  # of a message that is sent

_EXCERPT = 120  # characters


class StageEffects:
    def __init__(self, stable: bool) -> None:
        self._stable = stable
        self._saved: Counter[str] = Counter()
        self._removed: defaultdict[str, set[Message]] = defaultdict(set)
        self._shortened: defaultdict[str, set[Message]] = defaultdict(set)
        self._summaries: defaultdict[str, set[str]] = defaultdict(set)
        self._sources: dict[Message, Sequence[Step]] = {}  # of each note
        self.restart()

    def restart(self) -> None:
        """A new context begins, in which no earlier cut applies."""
        self._lasting: list[Change] = []
        self._lasting_saved: Counter[str] = Counter()
        self._latest: list[Change] = []
        self._merged: dict[Message, Sequence[Message]] = {}  # a message, and those that were merged into it

    def record(self, request: TrimmedSteps, untrimmed: int) -> None:
        changes = request.changelog.changes
        # A history that is cut again from its start has a changelog that accounts for everything.
        is_whole = request.fits and sum(change.tokens_saved for change in changes) == untrimmed - request.tokens
        if is_whole or not self._stable:
            self.restart()
        self._latest = []
        for change in changes:
            if self._stable and lasts(change):
                self._lasting.append(self._counted(change))
                self._lasting_saved[change.stage] += change.tokens_saved
            elif request.fits:
                self._latest.append(self._counted(change))
                self._saved[change.stage] += change.tokens_saved
        if request.fits:
            self._saved.update(self._lasting_saved)

    def _counted(self, change: Change) -> Change:
        """Counts the change. Returns it with any messages that share the fate of one that they were merged into."""
        if change.action == "merged":
            self._removed[change.stage].update(change.messages[1:])
            self._merged[change.messages[0].as_read] = change.messages[1:]
        elif change.action in ("dropped", "shortened"):
            (self._removed if change.action == "dropped" else self._shortened)[change.stage].update(change.messages)
            if self._merged:
                joined = (other for message in change.messages for other in self._merged.get(message.as_read, ()))
                return replace(change, messages=[*change.messages, *joined])
        elif change.note:
            self._sources[change.messages[0]] = change.sources
            if change.note is Note.SUMMARY:
                self._summaries[change.stage].add(change.messages[0].text)
        return change

    def figures(self, numbers: Mapping[Message, int], weight: float) -> dict[str, StageFigures]:
        """`numbers` identify the logged messages, and `weight` is how many requests each recorded one stands for."""

        def logged(messages: set[Message]) -> int:
            return len({numbers.get(one.as_read, one.as_read) for one in messages if one.raw is not None})

        return {
            stage: StageFigures(
                logged(self._removed[stage]),
                logged(self._shortened[stage]),
                round(weight * tokens),
                round((1 if self._stable else weight) * len(self._summaries[stage])),
            )
            for stage, tokens in self._saved.items()
        }

    def in_force(self) -> list[Change]:
        """The changes that made the newest request, oldest first."""
        return [change for change in (*self._lasting, *self._latest) if change.action != "moved"]

    def causes(self) -> dict[Message, Change]:
        """For each message that the newest request changed, the last thing done to it."""
        return {message.as_read: change for change in self.in_force() for message in change.messages}

    def quoted(self, sent: Iterable[Step]) -> set[Message]:
        """The logged messages that the notes among these steps quote from."""
        sources = (source for step in sent for source in self._sources.get(step.head.as_read, ()))
        return {message.as_read for source in sources for message in source.messages}


@dataclass
class TrimmedTurn:
    """It holds only until `effects` records the next request."""

    conversation: ReplayLog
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

    def to_json(self) -> Json:
        """All that `--turn` shows. `request` is as `ctx trim` prints it."""
        turn, request = self.turn, self.request
        return {
            "turn": turn.number,
            "tokens": request.tokens,
            "untrimmed_tokens": turn.tokens,
            "fits": request.fits,
            "request": formats.write(turn.context.transcript, request.steps),
            "sent": list(self._messages_json(request.steps)),
            "dropped": [message for message in self._messages_json(turn.history) if message["fate"] == "dropped"],
            "reply": spoken(turn.reply),
            "needed": [fact.text for fact in turn.needs],
            "lost": list(map(asdict, self.lost)),
        }

    def _messages_json(self, steps: Sequence[Step]) -> Iterator[Json]:
        sent = {message.as_read: message for step in self.sent for message in step.messages}
        for step, sizes in zip(steps, self.turn.context.memo.meter.steps(steps), strict=True):
            for message, size in zip(step.messages, sizes, strict=True):
                logged, cause = message.as_read, self.causes.get(message.as_read)
                absent = "merged" if cause and cause.action == "merged" else "dropped"
                about = {"fate": fate_of_sent(sent[logged]) if logged in sent else absent, "role": message.role}
                place = {"message": self.conversation.numbers.get(logged), "line": message.line or None}
                why = {"stage": cause and cause.stage, "reason": cause and cause.reason}
                yield {**about, **place, "tokens": size, "text": spoken(message), **why}


def lost_fact(
    conversation: ReplayLog,
    turn: ReplayTurn,
    fact: Fact,
    stage: str = "not in the log",
    reason: str = "no earlier message holds it",
) -> LostFact:
    where = (conversation.transcript.id, turn.number, _around(turn.question), fact.text)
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
