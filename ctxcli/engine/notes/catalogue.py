"""Every excerpt of a conversation so far: scored, searchable, and linked to what may have replaced it."""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Sequence

from ctxcli.core import lazy
from ctxcli.engine.notes.entries import Entry, IndexedMessage, Key
from ctxcli.engine.notes.excerpts import FAILED, SHORT_MESSAGE, Excerpt, Source
from ctxcli.engine.notes.layout import LABEL, TOOL
from ctxcli.engine.notes.records import Record
from ctxcli.engine.notes.search import Document, Index, date_terms
from ctxcli.engine.notes.sentences import is_numbered_list, is_question, sentence_spans
from ctxcli.engine.notes.signals import lasting_signals, worth
from ctxcli.engine.notes.terms import terms
from ctxcli.engine.notes.values import CONTACT_KINDS
from ctxcli.engine.pick import MUST_STAY

_NAME_BEFORE_TEXT = lazy.pattern(r"([^\W\d]{2,20})(?:: |：)")  # as group chats begin each message
_ALIKE = 0.4  # the share of the shorter excerpt's topic that the other must have too
_SPEAKER_TOKENS, _GAP_TOKENS = 2, 1
_STOCK_REPLY = 8  # times, at least, that the same words were the whole reply
_ONE_PER_USER = CONTACT_KINDS | {"amount"}  # a later one may replace an earlier, whatever the words around it


class Catalogue:
    """It only grows, and nothing in it depends on the question."""

    def __init__(self) -> None:
        self.messages: list[IndexedMessage] = []
        self.by_position: list[list[IndexedMessage]] = []
        self.index = Index()  # of `messages`
        self.anchored: list[Entry] = []
        self.ranked: tuple[list[Entry], list[Entry]] = ([], [])  # spoken excerpts and those of tools, best first
        self._said: set[str] = set()  # terms
        self._latest: dict[Key, Entry] = {}
        self._labelled: dict[str, str] = {}
        self._replies: Counter[str] = Counter()
        self._reply_count = 0
        self._last_spoken: IndexedMessage | None = None

    def add(self, sources: Sequence[Source]) -> None:
        """Add the sources of the conversation's next item."""
        self.by_position.append([])
        for source in filter(self._is_news, sources):
            message = self._message(source)
            self._add_to_index(message)
            if not message.is_tool:
                self._add_spoken(message)
            self._rank(message)
            if message.partner:  # the worth of a user's message depends on its reply
                self._rank(message.partner)

    def _rank(self, message: IndexedMessage) -> None:
        ranked = self.ranked[message.is_tool]
        for entry in message.entries:
            if entry.worth:
                del ranked[bisect_left(ranked, _rank_of(entry), key=_rank_of)]
            entry.worth = worth(lasting_signals(entry))
            insort(ranked, entry, key=_rank_of)

    def worth(self, position: int) -> float:
        """Return the value per token of the item's best excerpt, whatever the question."""
        entries = [entry for message in self.by_position[position] for entry in message.entries]
        return max([MUST_STAY if entry.excerpt.anchored else entry.worth for entry in entries], default=0.0)

    def answer(self, asked: IndexedMessage) -> list[Entry]:
        """Return what may grant or refuse a user's message: its reply, unless that only asks or is given to most."""
        if (reply := asked.partner) is None:
            return []
        text = reply.source.line.text
        if self._replies[text] > max(_STOCK_REPLY, self._reply_count / 2):
            return []
        return [] if is_question(text) and len(sentence_spans(text)) == 1 else reply.entries

    def replacements(self, entry: Entry) -> list[Entry]:
        """Return the latest excerpts that may replace, deny or undo a value in this one."""
        if not (entry.sure_keys or entry.possible_keys):
            return []
        found = {self._latest.get(key, entry): None for key in entry.sure_keys}
        for later in {self._latest.get(key, entry): None for key in entry.possible_keys}:
            if later.place > entry.place and _are_alike(entry.rare_words, later.rare_words):
                found[later] = None
        later_ones = [later for later in found if later.place > entry.place]
        # A call says little without the first record of its result.
        results = [later.message.entries[1:2] for later in later_ones if later.message.is_tool]
        return [*later_ones, *(record for records in results for record in records)]

    def _is_news(self, source: Source) -> bool:
        """A labelled value is listed again only when it changes."""
        if source.line.speaker != LABEL:
            return True
        label, _, value = source.line.text.partition(": ")
        before, self._labelled[label] = self._labelled.get(label), value
        return value != before

    def _message(self, source: Source) -> IndexedMessage:
        last, tokens = self._last_spoken, source.tokens
        message = IndexedMessage(
            source,
            number=len(self.messages),
            position=len(self.by_position) - 1,
            is_tool=source.line.speaker == TOOL,
            is_users=source.line.speaker not in (TOOL, "assistant"),
            tokens=tokens,
            evidence=max([excerpt.evidence for excerpt in source.excerpts]),
            whole_evidence=sum([e.evidence * math.sqrt((e.tokens + 4) / (tokens + 4)) for e in source.excerpts]),
            only_answers=last is not None and is_question(last.source.line.text) and not is_question(source.line.text),
        )
        self.messages.append(message)
        self.by_position[-1].append(message)
        for excerpt in source.excerpts:
            self._add_entry(excerpt, message)
        return message

    def _add_entry(self, excerpt: Excerpt, message: IndexedMessage) -> None:
        number, new = len(message.entries), sum([r for term, r in excerpt.terms.items() if term not in self._said])
        self._said.update(excerpt.terms)
        entry = Entry(excerpt, message, number, new, cost=excerpt.tokens + (_GAP_TOKENS if number else _SPEAKER_TOKENS))
        if excerpt.values and not message.is_tool:
            entry.rare_words = {term: rarity for term, rarity in excerpt.terms.items() if rarity and not term.isdigit()}
        entry.sure_keys, entry.possible_keys = _sure_keys(entry), _possible_keys(entry)
        message.entries.append(entry)
        message.new += entry.new
        if excerpt.anchored:
            self.anchored.append(entry)
        if message.is_users or message.is_tool:  # only the user's words replace a spoken value
            self._latest.update(dict.fromkeys((*entry.sure_keys, *entry.possible_keys), entry))

    def _add_to_index(self, message: IndexedMessage) -> None:
        line = message.source.line
        named = _NAME_BEFORE_TEXT.match(line.text)
        speaker = next(iter(terms(line.name or (named[1] if named else ""))), "")
        words = [term for entry in message.entries for term in entry.excerpt.terms]
        self.index.add(Document((*words, *date_terms(line.day)), speaker))

    def _add_spoken(self, message: IndexedMessage) -> None:
        last, self._last_spoken = self._last_spoken, message
        if last and message.is_users and not last.is_users and _may_choose(message):
            for options in (entry for entry in last.entries if is_numbered_list(entry.excerpt.text)):
                options.linked, message.entries[0].linked = (message.entries[0],), (options,)
        is_reply = not (message.is_users or message.source.line.after_gap)
        if last and is_reply and (asked := last if last.is_users else last.partner):
            message.partner, asked.partner = asked, message
            self._replies[message.source.line.text] += 1
            self._reply_count += 1


def _may_choose(message: IndexedMessage) -> bool:
    line = message.source.line
    return message.tokens <= SHORT_MESSAGE and not line.after_gap and not is_question(line.text)


def _rank_of(entry: Entry) -> tuple[float, int, int]:
    return -entry.worth, -entry.message.number, entry.number


def _sure_keys(entry: Entry) -> tuple[Key, ...]:
    """Return what the excerpt is surely about: the latest excerpt with one of these keys may replace it."""
    excerpt, message = entry.excerpt, entry.message
    if not message.is_tool:
        kinds = [value.kind for value in excerpt.values if message.is_users and value.kind in _ONE_PER_USER]
        return (*(("id", name) for name in _ids(excerpt)), *((kind, "") for kind in kinds))
    call = message.source.excerpts[0]
    if not isinstance(record := excerpt.part, Record):
        return tuple([("call", name) for name in (call.text.removesuffix(FAILED), *_ids(call))])
    # The same field of the same thing, which a row names itself, and otherwise the call does.
    owners = _ids(excerpt)[:1] if record.path and isinstance(record.path[-1], int) else _ids(call)[:1]
    return tuple([(f"field {key}", owner) for owner in owners for key, _ in record.fields if isinstance(key, str)])


def _possible_keys(entry: Entry) -> tuple[Key, ...]:
    """Return each kind of value in spoken words with each of their rare terms. A later one counts if it is alike."""
    kinds = dict.fromkeys([f"{value.kind} near" for value in entry.excerpt.values])
    return tuple([(kind, term) for kind in kinds for term in entry.rare_words])


def _ids(excerpt: Excerpt) -> list[str]:
    return [value.text for value in excerpt.values if value.kind == "id"]


def _are_alike(first: dict[str, float], second: dict[str, float]) -> bool:
    shared = sum([rarity for term, rarity in first.items() if term in second])
    return shared >= _ALIKE * min(sum(first.values()), sum(second.values()))
