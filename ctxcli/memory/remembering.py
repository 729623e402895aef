"""Connects a trim to a memory store: saves what is new in the conversation, and loads what is known of the user.

Logs seldom name their conversation, so each is known by its trail: a short digest of every message, in order. A log
continues a conversation only if all of it, up to where that one stopped, is on the trail. So a trimmed log is still
recognised, and two conversations that merely end alike are not confused. In doubt a log is a new conversation, which
costs room but loses nothing.
"""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import NamedTuple

from ctxcli.core.errors import CtxError, Status, Warn
from ctxcli.core.markers import CUT, Note
from ctxcli.core.transcript import Transcript
from ctxcli.engine.items import Item, ItemKind
from ctxcli.engine.memo import Memo
from ctxcli.engine.notes.memory import Chooser, whole_quote
from ctxcli.engine.notes.stored import read_note
from ctxcli.engine.ordering import in_time_order
from ctxcli.engine.settings import Settings, StoredQuote
from ctxcli.formats.records import users_named
from ctxcli.memory import Store
from ctxcli.memory.record import Conversation, Fact, Record, recall
from ctxcli.redaction import redact

_SLOW_SECONDS = 1
_PAUSE_SECONDS = 30
_GREETING = 2  # messages, which many conversations begin with
_TRAIL_MESSAGES = 1000  # the newest ones are kept
_COMPARED = _TRAIL_MESSAGES // 2  # a trimmed log skips messages, so it reaches further back than its length
# How many of a trail's last messages may have been edited since, and how many must then agree.
_AGREEMENT = {0: 2, 1: 4, 2: 4}

SUMMARY_TOKENS = 400
CONVERSATION_FACT_TOKENS = 2000
USER_FACT_TOKENS = 4000
SUMMARIES = 10
CONVERSATIONS = 200
_TRAIL_CHARACTERS = 40_000  # for all of a user's conversations, or about 4,000 messages
_AFTER_PRUNING = 0.75  # of a bound, so that the next turn need not prune again
_DAY = 86_400


@dataclass(frozen=True)
class Remembering:
    store: Store
    user: str
    tokens: int | None = None

    def exchange(self, transcript: Transcript, memo: Memo, options: Settings, warn: Warn) -> Settings:
        """Store the conversation, and return the options with the user's memory in them.

        If an optional store fails, that is a warning, and the options have whatever could be read.
        """
        named = {transcript.user, *users_named(transcript.record)}
        if named - {None, "", self.user} and not self.store.one_user:
            warn(f"the record names another user, so it is trimmed without the memory of {self.user!r}")
            return options
        store, started = self.store, time.monotonic()
        if store.clock() < store.outage.until:
            warn(store.outage.cause)
            return options
        log = _Log(memo.items(in_time_order(transcript.steps)), memo, store.redact)
        keeper = Keeper(Chooser(memo, options.anchors), store.summary_days, store.fact_days)

        def revise(record: Record, now: float) -> Record:
            nonlocal options
            held, start = log.find_in(record)
            if start < len(log.messages):
                record = keeper.add(record, *log.continued(held, start, record, now), now)
                held = next(reversed(record.conversations), None)
            memory = recall(record, held.id if held else None)
            options = replace(options, memory=memory, memory_tokens=self.tokens)
            return record

        try:
            store.update(self.user, revise)
        except CtxError as error:
            if not store.optional or error.status is not Status.SERVICE_FAILED:
                raise
            outcome = "this turn is not remembered yet" if options.memory else "trimming without memory"
            warn(f"{outcome}: {error}")
            if time.monotonic() - started > _SLOW_SECONDS:
                store.outage.cause = f"trimming without memory: {error}"
                store.outage.until = store.clock() + _PAUSE_SECONDS
        return options


class _Message(NamedTuple):
    speaker: str
    text: str  # without secrets
    digest: str  # of that text, so that it cannot be used to guess one
    timestamp: float | None


class _Log:
    """What the user and the assistant said to each other. Prompts, tool output and documents are not remembered."""

    def __init__(self, items: Sequence[Item], memo: Memo, patterns: tuple[str, ...]) -> None:
        self.messages: list[_Message] = []
        self._notes = [item.head.text for item in items if item.note is Note.SUMMARY]
        self._patterns = patterns
        previous = ""
        for item in items:
            head = item.head
            if item.kind in (ItemKind.USER, ItemKind.ASSISTANT) and head.role != "tool" and head.text.strip():
                cleaned = memo.once(_cleaned, head.role, head.text, previous, patterns)
                self.messages.append(_Message(head.role, *cleaned, head.log.timestamp))
                previous = head.text
        self._digests = [message.digest for message in self.messages]
        self._shortened = {message.digest for message in self.messages if CUT in message.text}
        self._began = next((m.timestamp for m in self.messages if m.timestamp is not None), None)

    def find_in(self, record: Record) -> tuple[Conversation | None, int]:
        """The stored conversation that this log continues, and how many of its messages need no storing."""
        candidates = [held for held in reversed(record.conversations) if not self._began_after(held)]
        matches = [(_already_stored(self._digests, held.trail.split(), self._shortened), held) for held in candidates]
        start, best = max(matches, key=lambda match: match[0], default=(0, None))
        if start < len(self.messages):
            opening = " ".join(self._digests)
            if longer := next((held for held in candidates if held.trail.startswith(opening)), None):
                return longer if len(self.messages) > _GREETING else None, len(self.messages)
        return best if start else None, start

    def continued(
        self, held: Conversation | None, start: int, record: Record, now: float
    ) -> tuple[Conversation, list[StoredQuote]]:
        """The conversation, with its trail brought up to date, and the messages that are new to it."""
        new = self.messages[start:]
        if held is None:
            new = [*self._noted(), *new]
            seed = " ".join([repr(now), *self._digests, *(other.id for other in record.conversations)])
            held = Conversation(_digest("", seed) + _digest("id", seed))
        known = [*held.summary[-1:], *(fact.quote for fact in held.facts[-1:])]
        at = max((quote.at for quote in known), default=0.0)
        timestamp = self._began
        said = []
        for number, message in enumerate(new, held.length):
            timestamp = timestamp if message.timestamp is None else message.timestamp
            # Time never runs backwards in a conversation, and what is dated in the future would always come last.
            at = max(at, now if timestamp is None else min(timestamp, now))
            said.append(whole_quote(message.speaker, message.text, at, number))
        trail = " ".join([*held.trail.split(), *self._digests[start:]][-_TRAIL_MESSAGES:])
        return replace(held, trail=trail, length=held.length + len(new), last_timestamp=new[-1].timestamp), said

    def _began_after(self, held: Conversation) -> bool:
        return self._began is not None and held.last_timestamp is not None and self._began > held.last_timestamp

    def _noted(self) -> Iterator[_Message]:
        """The user's lines in a summary. A user can type a summary, so its other lines are not believed."""
        for note in self._notes:
            previous = ""
            for line in read_note(note):
                if line.speaker == "user":
                    yield _Message("user", *_cleaned("user", line.text, previous, self._patterns), None)
                previous = line.text


def _cleaned(speaker: str, text: str, previous: str, patterns: tuple[str, ...]) -> tuple[str, str]:
    text = redact(text, previous, patterns)
    return text, _digest(speaker, text)


def _digest(speaker: str, text: str) -> str:
    return blake2b(f"{speaker}\0{text}".encode(errors="surrogatepass"), digest_size=4).hexdigest()


def _already_stored(log: Sequence[str], trail: Sequence[str], shortened: Collection[str] = ()) -> int:
    """How many of the log's first messages are in the conversation that left this trail; 0 if it is another one.

    `shortened` are the digests of messages that a trim has cut, which cannot be on the trail as they now are.
    """
    for edited, needed in _AGREEMENT.items():
        known = trail[: max(0, len(trail) - edited)]
        if not known or known[-1] not in log:
            continue
        for end in range(len(log), 0, -1):
            if log[end - 1] == known[-1] and (end >= needed or end == len(trail)):
                remaining = iter(known)
                if all(message in shortened or message in remaining for message in log[max(0, end - _COMPARED) : end]):
                    return end
    return 0


@dataclass(frozen=True)
class Keeper:
    chooser: Chooser
    summary_days: float
    fact_days: float

    def add(self, record: Record, held: Conversation, said: Sequence[StoredQuote], now: float) -> Record:
        """The record with `said`, which are whole messages, added to the conversation `held`."""
        if self.fact_days:
            before = [fact.quote for fact in held.facts]
            expires = now + self.fact_days * _DAY
            new = (Fact(quote, expires, self._anchors(quote)) for quote in self.chooser.facts(said, before))
            (held,) = self._pruned([replace(held, facts=(*held.facts, *new))], CONVERSATION_FACT_TOKENS)
        if self.summary_days:
            summary = tuple(filter(None, self.chooser.best([*held.summary, *said], SUMMARY_TOKENS)))
            if summary != held.summary:
                held = replace(held, summary=summary, summary_expires=now + self.summary_days * _DAY)
        conversations = [*(other for other in record.conversations if other.id != held.id), held]
        return replace(record, conversations=_bounded(self._pruned(conversations, USER_FACT_TOKENS)))

    def _anchors(self, quote: StoredQuote) -> tuple[tuple[str, str], ...]:
        matches = (m for pattern in self.chooser.anchors for s in quote.sentences for m in re.finditer(pattern, s))
        return tuple((m.lastgroup or "anchor", m[m.lastgroup or 0]) for m in matches if m[m.lastgroup or 0])

    def _pruned(self, conversations: list[Conversation], bound: int) -> list[Conversation]:
        """With only the best of their facts, if all of them together are over the bound."""
        facts = sorted((fact for held in conversations for fact in held.facts), key=lambda fact: fact.quote.at)
        quotes = [fact.quote for fact in facts]
        if self.chooser.tokens(quotes) <= bound:
            return conversations
        kept: dict[int, Fact] = {}
        for fact, quote in zip(facts, self.chooser.best(quotes, int(bound * _AFTER_PRUNING)), strict=True):
            if quote:
                anchors = tuple(pair for pair in fact.anchors if pair[1] in "".join(quote.sentences))
                kept[id(fact)] = Fact(quote, fact.expires, anchors)
        return [
            replace(held, facts=tuple(kept[id(fact)] for fact in held.facts if id(fact) in kept))
            for held in conversations
        ]


def _bounded(conversations: list[Conversation]) -> tuple[Conversation, ...]:
    """The older ones lose their summaries, then their trails. One with facts stays for as long as they do."""
    kept: list[Conversation] = []
    summaries = trails = 0
    for age, held in enumerate(reversed(conversations)):
        summaries += bool(held.summary)
        trails += len(held.trail)
        if summaries > SUMMARIES:
            held = replace(held, summary=(), summary_expires=0.0)
        if trails > _TRAIL_CHARACTERS or age >= CONVERSATIONS:
            held = replace(held, trail="")
        if held.facts or held.summary or held.trail:
            kept.append(held)
    return tuple(reversed(kept))
