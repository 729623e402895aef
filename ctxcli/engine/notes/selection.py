"""Turns a catalogue's excerpts into candidates for `pick`, and the chosen ones into the lines of a note."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby

from ctxcli.engine.notes.catalogue import Catalogue
from ctxcli.engine.notes.entries import Entry, IndexedMessage
from ctxcli.engine.notes.excerpts import SHORT_MESSAGE, Excerpt
from ctxcli.engine.notes.layout import Line
from ctxcli.engine.notes.search import Matches
from ctxcli.engine.notes.signals import match_signals, worth
from ctxcli.engine.notes.values import CONTACT_KINDS
from ctxcli.engine.pick import MUST_STAY, Candidate, pick_groups

Filter = Callable[[Entry], bool]
Values = Mapping[Entry, float]

_DAY_TOKENS = 8
_SHORTLIST, _SHORTEST_LIST = 1.5, 400  # times the room, plus tokens
_MOST_FOR_MATCHES = 0.85  # of the room, so that a question that matches everything cannot push out the lasting facts
_BEFORE_DETAILS = 6  # excerpts
_SHORT_EXCHANGE, _EXCHANGE_SHARE, _SHARE_AFTER_A_QUESTION = 80, 0.5, 0.08  # tokens, and shares of the room
_SHORT_MESSAGE, _MESSAGE_SHARE = 60, 0.1
_TINY_NOTE, _SHARE_WHEN_TINY = 170, 0.2
_START_OF_A_REPLY = 3  # excerpts
_GENERAL_TALK, _WEAK_MATCH = -1.5, 0.4  # the classifier's evidence for an exchange, and a share of the best score
_OUTCOME = 2.5  # the classifier's evidence from which a sentence of a reply counts as one


class Selection:
    """The choice of excerpts for one note of about `room` tokens. `is_shown` tells those that the request has."""

    def __init__(self, catalogue: Catalogue, room: int, is_shown: Filter = lambda entry: False) -> None:
        self.catalogue, self.room, self.is_shown = catalogue, room, is_shown

    def values(self, found: Matches, wanted: Filter | None = None) -> dict[Entry, float]:
        """Return the value of each excerpt that has a chance. `found` is a search for the question."""
        catalogue = self.catalogue
        worths = {entry: entry.worth for ranked in catalogue.ranked for entry in self._shortlist(ranked, wanted)}
        hits = sorted(found.scores, key=found.scores.__getitem__, reverse=True)
        messages = (catalogue.messages[hit] for hit in hits if not _is_aside(catalogue.messages[hit], found))
        found_entries = self._shortlist((entry for message in messages for entry in message.entries), wanted)
        matched = {entry: entry.worth + worth(match_signals(entry, found)) for entry in found_entries}
        left = _MOST_FOR_MATCHES * self.room
        for entry in sorted(matched, key=matched.__getitem__, reverse=True):
            worths[entry] = matched[entry]
            if (left := left - entry.cost) < 0:
                break
        level = min(heapq.nlargest(_BEFORE_DETAILS, worths.values()), default=0.0)
        worths |= {entry: max(level, worths[entry]) for entry in self._key_details() if entry in worths}
        return {entry: entry.cost * per_token for entry, per_token in worths.items()}

    def _key_details(self) -> Iterator[Entry]:
        """Yield the user's ids, contact details and amounts of most lasting worth. Few matches go before them."""
        left = (1 - _MOST_FOR_MATCHES) * self.room
        for entry in self.catalogue.ranked[0]:
            if (left := left - entry.cost) < 0:
                return
            if entry.message.is_users and entry.sure_keys:
                yield entry

    def _shortlist(self, entries: Iterable[Entry], wanted: Filter | None) -> Iterator[Entry]:
        """Yield the first of these that the request lacks. This bounds the work, however long the conversation is."""
        left = _SHORTLIST * self.room + _SHORTEST_LIST
        for entry in filter(wanted, entries):
            if not self.is_shown(entry):
                yield entry
                if (left := left - entry.cost) < 0:
                    return

    def choose(self, values: Values, budget: int) -> list[Entry]:
        return [entry for group in self.groups(values, budget) for entry in group]

    def groups(self, values: Values, budget: int, covered: Iterable[str] = ()) -> list[list[Entry]]:
        """Return the anchored excerpts and the most valuable others, best first, each with what it requires."""
        groups = pick_groups(self.candidates(values), budget, covered)
        return [[member.item for member in group if isinstance(member.item, Entry)] for group in groups]

    def candidates(self, values: Values) -> list[Candidate[Entry | str]]:
        """Return a candidate for each excerpt. Each requires the heading of its day, which is a candidate too."""
        anchored = [entry for entry in self.catalogue.anchored if not self.is_shown(entry)]
        made: dict[Entry | str, Candidate[Entry | str]] = {}
        known: dict[Entry, list[Candidate[Entry | str]]] = {}

        def add(entry: Entry, value: float = 0.0) -> Candidate[Entry | str]:
            made[entry] = Candidate(entry, entry.cost, value, partial(required, entry), entry.excerpt.terms)
            return made[entry]

        def required(entry: Entry) -> list[Candidate[Entry | str]]:
            if entry not in known:
                known[entry] = [made.get(other) or add(other) for other in self._context(entry)]
                if day := entry.message.source.line.day:
                    known[entry].append(made.get(day) or made.setdefault(day, Candidate(day, _DAY_TOKENS, 0.0)))
            return known[entry]

        return [add(entry, value) for entry, value in {**values, **dict.fromkeys(anchored, MUST_STAY)}.items()]

    def _context(self, entry: Entry) -> list[Entry]:
        """Return the excerpts without which this one could mislead, unless the request shows them."""
        message, parent = entry.message, entry.excerpt.parent
        context = self.catalogue.replacements(entry)
        if not message.is_tool:
            context += [*self._same_exchange(entry), *entry.linked]
        context = [other for other in context if other is not entry and not self.is_shown(other)]
        return context if parent is None else [*context, message.entries[parent]]

    def _same_exchange(self, entry: Entry) -> list[Entry]:
        """A short message is quoted whole, and a short exchange too. Otherwise a request brings its outcome."""
        message, partner = entry.message, entry.message.partner
        asked, reply = (message, partner) if message.is_users else (partner, message)
        answer = self.catalogue.answer(message) if message.is_users else []
        if asked and reply and asked.tokens + reply.tokens <= self._longest_exchange(asked):
            return [*asked.entries, *(answer if message.is_users else reply.entries)]
        together = message.entries if message.tokens <= min(_SHORT_MESSAGE, _MESSAGE_SHARE * self.room) else []
        start = answer[:_START_OF_A_REPLY]
        kinds = {value.kind for value in entry.excerpt.values}
        if not start or kinds & CONTACT_KINDS:
            return [*together, *start]
        if message.only_answers and self.room < _TINY_NOTE:
            return together
        is_brief = reply is not None and reply.tokens <= SHORT_MESSAGE
        return [*together, *(each for each in start if is_brief or _may_settle(each.excerpt, kinds))]

    def _longest_exchange(self, asked: IndexedMessage) -> float:
        """The user's answer to a question makes sense without what was said next, so it more often goes alone."""
        share = _SHARE_WHEN_TINY if self.room < _TINY_NOTE else _EXCHANGE_SHARE
        return min(_SHORT_EXCHANGE, (_SHARE_AFTER_A_QUESTION if asked.only_answers else share) * self.room)


def _is_aside(message: IndexedMessage, found: Matches) -> bool:
    """Whether the search found a general question and its long answer only by a stray word, or beside a true match.

    It can be asked again, and must not push out an outcome that shares no word with the question.
    """
    if message.is_tool or (partner := message.partner) is None:
        return False
    asked, reply = (message, partner) if message.is_users else (partner, message)
    is_weak = max(found.own.get(asked.number, 0.0), found.own.get(reply.number, 0.0)) <= _WEAK_MATCH * found.best
    return is_weak and reply.tokens >= 3 * asked.tokens and asked.evidence + reply.evidence < _GENERAL_TALK


def _may_settle(answer: Excerpt, kinds: set[str]) -> bool:
    """Whether a sentence of a reply reads as an outcome, or gives a value of a kind that the user asked for."""
    return answer.evidence > _OUTCOME or any(value.kind in kinds for value in answer.values)


def holds_facts(entry: Entry) -> bool:
    return bool(entry.message.is_tool or entry.excerpt.values or entry.excerpt.anchored)


def quotations(entries: Iterable[Entry]) -> dict[IndexedMessage, Line]:
    """Return a line for each message that has some of these excerpts, oldest first."""
    lines, last = {}, -1
    ordered = sorted(entries, key=lambda entry: (not entry.message.source.line.is_recalled, entry.message.number))
    for message, own in groupby(ordered, lambda entry: entry.message):
        line, text = message.source.line, message.source.quote({entry.number for entry in own})
        lines[message] = Line(line.speaker, text, line.day, line.name, line.after_gap or message.number != last + 1)
        last = message.number
    return lines
