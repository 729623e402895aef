"""Every excerpt of a conversation so far: scored, searchable, and linked to what may have replaced it."""

import math
from collections.abc import Iterator, Sequence

from ctxcli.core import lazy
from ctxcli.engine.notes.entries import Entry, IndexedMessage
from ctxcli.engine.notes.excerpts import Excerpt, Source
from ctxcli.engine.notes.layout import LABEL, TOOL
from ctxcli.engine.notes.search import Document, Index, date_terms
from ctxcli.engine.notes.signals import excerpt_signals, score
from ctxcli.engine.notes.terms import terms
from ctxcli.engine.notes.values import CONTACT_KINDS
from ctxcli.engine.pick import MUST_STAY

_NAME_BEFORE_TEXT = lazy.pattern(r"([^\W\d]{2,20})(?:: |：)")  # as group chats begin each message
_ALIKE = 0.4  # the share of the shorter excerpt's topic that the other must have too
_ANY_TOPIC = ""
_BY_VALUE = ("call", "same id")


class Catalogue:
    """It only grows, and nothing in it depends on the question."""

    def __init__(self) -> None:
        self.messages: list[IndexedMessage] = []
        self.by_position: list[list[IndexedMessage]] = []
        self.spoken: list[IndexedMessage] = []  # by their numbers in `index`
        self.index = Index()
        self.anchored: list[Entry] = []
        self._ranked: tuple[list[Entry], list[Entry]] = ([], [])  # spoken excerpts, and those of tools
        self._said: dict[str, set[str]] = {"": set()}  # the terms of each speaker, and of anyone
        self._latest: dict[tuple[str, str], Entry] = {}  # by subject
        self._last_named: dict[str, int] = {}  # for each id, the last message or call that named it
        self._labelled: dict[str, str] = {}

    @property
    def has_calls(self) -> bool:
        return len(self.spoken) < len(self.messages)

    def add(self, sources: Sequence[Source]) -> None:
        """Add the sources of the conversation's next item."""
        self.by_position.append([])
        for source in filter(self._is_news, sources):
            message = self._message(source)
            if not message.is_tool:
                self._add_spoken(message)
            # The score of a user's message depends on its reply.
            for entry in (*message.entries, *(message.partner.entries if message.partner else ())):
                entry.score = score(excerpt_signals(entry))

    def ranked(self) -> tuple[list[Entry], list[Entry]]:
        """Return the spoken excerpts and those of tools, each from the highest score down."""
        for entries in self._ranked:
            entries.sort(key=lambda entry: (-entry.score, entry.message.number, entry.number))
        return self._ranked

    def worth(self, position: int) -> float:
        """Return the value per token of the item's best excerpt, whatever the question."""
        entries = [entry for message in self.by_position[position] for entry in message.entries]
        return max([MUST_STAY if entry.excerpt.anchored else math.exp(entry.score) for entry in entries], default=0.0)

    def replacements(self, entry: Entry) -> list[Entry]:
        """Return the latest excerpts that may replace, deny or undo a value in this one."""
        found: dict[Entry, None] = {}
        for kind, subject in _subjects(entry):
            later = self._latest.get((kind, subject), entry)
            if later in found or later.place <= entry.place:
                continue
            if subject == _ANY_TOPIC or kind in _BY_VALUE or _are_alike(entry.excerpt, later.excerpt):
                found[later] = None
        return list(found)

    def since_named(self, entry: Entry) -> float:
        """Return the messages since later talk last named one of the excerpt's ids; infinity if none has."""
        last = max([self._last_named.get(value.text, 0) for value in entry.excerpt.values], default=0)
        return len(self.messages) - last if last > entry.message.number else math.inf

    def _is_news(self, source: Source) -> bool:
        """A labelled value is listed again only when it changes."""
        if source.line.speaker != LABEL:
            return True
        label, _, value = source.line.text.partition(": ")
        before, self._labelled[label] = self._labelled.get(label), value
        return value != before

    def _message(self, source: Source) -> IndexedMessage:
        is_tool, spoken = source.line.speaker == TOOL, len(self.spoken)
        message = IndexedMessage(
            source,
            number=len(self.messages),
            position=len(self.by_position) - 1,
            is_tool=is_tool,
            is_users=source.line.speaker not in (TOOL, "assistant"),
            tokens=source.tokens,
            evidence=max([excerpt.evidence for excerpt in source.excerpts]),
            earlier=len(self.messages) - spoken if is_tool else spoken,
        )
        self.messages.append(message)
        self.by_position[-1].append(message)
        for excerpt in source.excerpts:
            self._add_entry(excerpt, message)
        return message

    def _add_entry(self, excerpt: Excerpt, message: IndexedMessage) -> None:
        rarity, new = excerpt.terms, []
        for said in (self._said[""], self._said.setdefault(message.source.line.speaker, set())):
            new.append(sum([rarity[term] for term in rarity if term not in said]))
            said.update(rarity)
        entry = Entry(excerpt, message, len(message.entries), *new)
        message.entries.append(entry)
        self._ranked[message.is_tool].append(entry)
        if excerpt.anchored:
            self.anchored.append(entry)
        if message.is_users or message.is_tool:  # only the user's words replace a spoken value
            self._latest.update(dict.fromkeys(_subjects(entry), entry))
        if not message.is_tool or not entry.number:
            self._last_named.update((value.text, message.number) for value in excerpt.values if value.kind == "id")

    def _add_spoken(self, message: IndexedMessage) -> None:
        line = message.source.line
        message.before = self.spoken[-1] if self.spoken else None
        if self.spoken and not (message.is_users or line.after_gap):
            last = self.spoken[-1]
            if asked := last if last.is_users else last.partner:
                message.partner, asked.partner = asked, message
        named = _NAME_BEFORE_TEXT.match(line.text)
        message.speaker = next(iter(terms(line.name or (named[1] if named else ""))), "")
        words = [term for entry in message.entries for term in entry.excerpt.terms]
        self.index.add(Document((*words, *date_terms(line.day)), message.speaker))
        self.spoken.append(message)


def _subjects(entry: Entry) -> Iterator[tuple[str, str]]:
    """Yield a kind and a topic for each value of the excerpt. A later excerpt on the same subject may replace it."""
    excerpt, message = entry.excerpt, entry.message
    ids = [value.text for value in excerpt.values if value.kind == "id"]
    if message.is_tool:
        if not entry.number:
            yield from (("call", subject) for subject in (excerpt.text.removesuffix(" failed"), *ids))
        return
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
