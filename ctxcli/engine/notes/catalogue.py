"""Every excerpt of a conversation so far, with its features worked out once."""

import math
from bisect import insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ctxcli.core import lazy
from ctxcli.engine.notes import scoring
from ctxcli.engine.notes.excerpts import SHORT_MESSAGE, Excerpt, Source
from ctxcli.engine.notes.layout import LABEL, TOOL
from ctxcli.engine.notes.search import Document, Index, date_terms
from ctxcli.engine.notes.terms import terms
from ctxcli.engine.notes.values import CONTACT_KINDS

_NAME_BEFORE_TEXT = lazy.pattern(r"([^\W\d]{2,20})(?:: |：)")  # as group chats begin each message
_OPENING_MESSAGES, _OPENING_VALUES = 8, 4
_ALIKE = 0.4  # the share of the shorter excerpt's topic that the other must have too
_CALLS_BEFORE_A_REPLY, _START_OF_A_REPLY = 6, 3
_ANY_TOPIC = ""
_BY_VALUE = ("call", "same id")
_MOST_QUOTED, _NEWEST = 40, 60  # the tokens that a note usually takes from a message; messages always considered


@dataclass(slots=True, eq=False)
class Entry:
    """An excerpt at its place in the conversation."""

    excerpt: Excerpt
    message: "Listed"
    number: int  # among the excerpts of its message
    features: scoring.Features
    score: float
    echo: float = 0.0


@dataclass(slots=True, eq=False)
class Listed:
    """A source at its place in the conversation."""

    source: Source
    number: int
    position: int  # of the item that it came from
    is_tool: bool
    tokens: int
    calls_before: int
    speaker: str = ""  # their name, as a search term
    entries: list[Entry] = field(default_factory=list)

    @property
    def is_users(self) -> bool:
        """An earlier summary's prose ranks with the user's words: it is all that is left of them."""
        return not self.is_tool and self.source.line.speaker != "assistant"


class Catalogue:
    """It only grows, and nothing in it depends on the question."""

    def __init__(self) -> None:
        self.messages: list[Listed] = []
        self.by_position: list[list[Listed]] = []
        self.spoken: list[Listed] = []  # by their numbers in `index`
        self.index = Index()
        self.essentials: list[Entry] = []  # anchors, and the values that the user gave first
        self.contacts: list[Entry] = []
        self.users: list[Listed] = []
        self._opening_values = 0
        self._unechoed: dict[str, Entry] = {}
        self._said: dict[str, set[str]] = {"": set()}  # by speaker, and by anyone
        self._latest: dict[tuple[str, str], Entry] = {}
        self._rankings: tuple[list[tuple[float, int]], ...] = ([], [])  # of messages, and of calls
        self._last_named: dict[str, int] = {}  # for each id, the last message or call that named it
        self._labelled: dict[str, str] = {}
        self._before: scoring.Features = {}

    @property
    def has_calls(self) -> bool:
        return len(self.spoken) < len(self.messages)

    def essential_positions(self) -> set[int]:
        return {entry.message.position for entry in self.essentials}

    def add(self, sources: Sequence[Source]) -> None:
        """Add what the conversation's next item offers."""
        position = len(self.by_position)
        self.by_position.append([])
        for source in filter(self._is_news, sources):
            is_tool = source.line.speaker == TOOL
            message = Listed(
                source, len(self.messages), position, is_tool, source.tokens, len(self.messages) - len(self.spoken)
            )
            self.messages.append(message)
            self.by_position[position].append(message)
            for number, excerpt in enumerate(source.excerpts):
                message.entries.append(entry := self._entry(excerpt, message, number))
                self._latest.update(dict.fromkeys(_subjects(entry), entry))
                self._note_if_essential(entry)
            insort(self._rankings[is_tool], (-max([entry.score for entry in message.entries]), message.number))
            if not is_tool:
                self._add_spoken(message)

    def _is_news(self, source: Source) -> bool:
        """A labelled value is listed again only when it changes."""
        if source.line.speaker != LABEL:
            return True
        label, _, value = source.line.text.partition(": ")
        before, self._labelled[label] = self._labelled.get(label), value
        return value != before

    def _entry(self, excerpt: Excerpt, message: Listed, number: int) -> Entry:
        by_anyone, by_speaker = self._said[""], self._said.setdefault(message.source.line.speaker, set())
        rarity = excerpt.terms
        new = [term for term in rarity if term not in by_anyone]
        for_speaker = sum([rarity[term] for term in rarity if term not in by_speaker])
        novelty = sum([rarity[term] for term in new])
        features = scoring.own_features(excerpt, message.source, message.tokens, novelty, for_speaker, self._before)
        entry = Entry(excerpt, message, number, features, scoring.score(features))
        if not message.is_tool or not number:
            self._hear_echoes(entry)
            self._last_named.update((value.text, message.number) for value in excerpt.values if value.kind == "id")
        self._unechoed.update(dict.fromkeys(new, entry))
        by_anyone.update(new)
        by_speaker.update(rarity)
        return entry

    def _hear_echoes(self, entry: Entry) -> None:
        echoed: dict[Entry, None] = {}
        for term, rarity in entry.excerpt.terms.items():
            first = self._unechoed.get(term)
            if first and first.message is not entry.message:
                del self._unechoed[term]
                first.echo += rarity
                echoed[first] = None
        for first in echoed:
            first.features |= scoring.echo_features(first.excerpt, first.message.is_tool, first.echo)
            first.score = scoring.score(first.features)

    def _note_if_essential(self, entry: Entry) -> None:
        excerpt = entry.excerpt
        opens = len(self.users) < _OPENING_MESSAGES and self._opening_values < _OPENING_VALUES
        if excerpt.anchored:
            self.essentials.append(entry)
        elif entry.message.is_users and excerpt.values and opens:
            self._opening_values += 1
            self.essentials.append(entry)
        elif entry.message.is_users and any(value.kind in CONTACT_KINDS for value in excerpt.values):
            self.contacts.append(entry)

    def _add_spoken(self, message: Listed) -> None:
        line, entries = message.source.line, message.entries
        if message.is_users:
            self.users.append(message)
        self._before = {name: max([e.features[name] for e in entries]) for name in ("new", "numbers", "message_length")}
        self._before["question"] = entries[-1].features["question"]
        named = _NAME_BEFORE_TEXT.match(line.text)
        message.speaker = next(iter(terms(line.name or (named[1] if named else ""))), "")
        words = [term for entry in entries for term in entry.excerpt.terms]
        self.index.add(Document((*words, *date_terms(line.day)), message.speaker))
        self.spoken.append(message)

    def replacements(self, entry: Entry) -> list[Entry]:
        """The latest excerpts that may replace, deny or undo a value in this one."""
        place = entry.message.number, entry.number
        found: dict[Entry, None] = {}
        for kind, subject in _subjects(entry, asking=True):
            later = self._latest.get((kind, subject), entry)
            if later in found or (later.message.number, later.number) <= place:
                continue
            if subject == _ANY_TOPIC or kind in _BY_VALUE or _are_alike(entry.excerpt, later.excerpt):
                found[later] = None
        return list(found)

    def promising(self, tokens: int) -> Iterator[Listed]:
        """The best messages and the best calls, each to about this many tokens, so that choosing takes bounded time."""
        for ranking in self._rankings:
            left = tokens
            for _, number in ranking:
                yield (message := self.messages[number])
                if (left := left - min(message.tokens, _MOST_QUOTED)) < 0:
                    break
        yield from self.messages[-_NEWEST:]

    def since_named(self, entry: Entry) -> float:
        """The messages since later talk last named one of the excerpt's ids, which is infinite if none has."""
        last = max([self._last_named.get(value.text, 0) for value in entry.excerpt.values], default=0)
        return len(self.messages) - last if last > entry.message.number else math.inf

    def best_score(self, position: int) -> float:
        """That of the item's best excerpt."""
        return max([entry.score for message in self.by_position[position] for entry in message.entries], default=-9.0)

    def answers(self, entry: Entry, always: bool) -> list[Entry]:
        """What may refuse a value that the user gave, or choose from a numbered list that they were given.

        A refusal is looked for at the start of the reply. All of that counts for a contact detail, or if `always`;
        otherwise only a sentence with another value of the same kind.
        """
        message, values = entry.message, entry.excerpt.values
        if message.is_tool or not (values if message.is_users else entry.features["numbered_list"]):
            return []
        following = self.messages[message.number + 1 : message.number + _CALLS_BEFORE_A_REPLY]
        reply = next((later for later in following if not later.is_tool), None)
        if reply is None or reply.is_users == message.is_users or reply.source.line.after_gap:
            return []
        start = reply.entries[:_START_OF_A_REPLY]
        kinds = {value.kind for value in values} - {"number", "id"}
        if reply.is_users:
            return start if reply.tokens <= SHORT_MESSAGE else []
        if always or kinds & CONTACT_KINDS:
            return start
        others = [e for e in start if any(v.kind in kinds and v not in values for v in e.excerpt.values)]
        return [other for other in others[:1] if other.excerpt.tokens <= _MOST_QUOTED]


def _subjects(entry: Entry, asking: bool = False) -> Iterator[tuple[str, str]]:
    """What an excerpt gives a value for, as a kind and a topic. A later one on the same subject may replace it.

    Only the user's words replace a spoken value, and only a call on the same id outdates what a call returned.
    """
    excerpt, message = entry.excerpt, entry.message
    ids = [value.text for value in excerpt.values if value.kind == "id"]
    if message.is_tool:
        if not entry.number:
            yield from (("call", subject) for subject in (excerpt.text.removesuffix(" failed"), *ids))
    elif asking or message.is_users:
        yield from (("same id", value) for value in ids)
        for kind in dict.fromkeys(value.kind for value in excerpt.values):
            if message.is_users and kind in (*CONTACT_KINDS, "amount"):
                yield kind, _ANY_TOPIC
            else:
                yield from ((kind, term) for term in _topic(excerpt))


def _topic(excerpt: Excerpt) -> dict[str, float]:
    return {term: rarity for term, rarity in excerpt.terms.items() if rarity and not term.isdigit()}


def _are_alike(one: Excerpt, other: Excerpt) -> bool:
    topics = _topic(one), _topic(other)
    shared = sum([rarity for term, rarity in topics[0].items() if term in topics[1]])
    return shared >= _ALIKE * min(sum(topic.values()) for topic in topics)
