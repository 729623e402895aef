"""Turns a catalogue's excerpts into candidates for `pick`, and the chosen ones into the lines of a note."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby

from ctxcli.engine.notes.catalogue import Catalogue
from ctxcli.engine.notes.entries import Entry, IndexedMessage
from ctxcli.engine.notes.layout import Line
from ctxcli.engine.notes.search import Matches
from ctxcli.engine.notes.signals import RequestSignals, score
from ctxcli.engine.notes.values import CONTACT_KINDS
from ctxcli.engine.pick import MUST_STAY, Candidate, pick

Filter = Callable[[Entry], bool]
Values = Mapping[Entry, float]

_LINE_TOKENS, _DAY_TOKENS = 2, 8  # for a speaker, and for a date
_SHORTLIST = 3  # times the room, in tokens of the best excerpts; it bounds the work of choosing
_NEWEST = 40  # messages that are always on the shortlist
_SHORT_EXCHANGE, _EXCHANGE_SHARE = 90, 0.15
_SHORT_MESSAGE, _MESSAGE_SHARE = 60, 0.1
_START_OF_A_REPLY = 3  # excerpts


class Selection:
    """The choice of excerpts for one note of about `room` tokens. `is_shown` tells those that the request has."""

    def __init__(self, catalogue: Catalogue, room: int, is_shown: Filter = lambda entry: False) -> None:
        self.catalogue, self.room, self.is_shown = catalogue, room, is_shown

    def values(self, found: Matches, wanted: Filter | None = None) -> dict[Entry, float]:
        """Return the value of each excerpt that has a chance. `found` is a search for the question."""
        signals = RequestSignals(self.catalogue, found)
        return {
            entry: cost_of(entry) * math.exp(entry.score + score(signals.of(entry)))
            for entry in self._shortlist(found, wanted)
        }

    def _shortlist(self, found: Matches, wanted: Filter | None) -> Iterable[Entry]:
        def offered(entries: Iterable[Entry]) -> Iterator[Entry]:
            return (entry for entry in filter(wanted, entries) if not self.is_shown(entry))

        catalogue = self.catalogue
        messages = [*(catalogue.spoken[number] for number in found.scores), *catalogue.messages[-_NEWEST:]]
        listed = dict.fromkeys(offered(entry for message in messages for entry in message.entries))
        for ranked in catalogue.ranked():
            left = _SHORTLIST * self.room
            for entry in offered(ranked):
                listed[entry] = None
                if (left := left - cost_of(entry)) < 0:
                    break
        return listed

    def choose(self, values: Values, budget: int, covered: Iterable[str] = ()) -> list[Entry]:
        """Return the anchored excerpts and the most valuable others, with all that they require."""
        return [item for item in pick(self.candidates(values), budget, covered) if isinstance(item, Entry)]

    def candidates(self, values: Values) -> list[Candidate[Entry | str]]:
        """Return a candidate for each excerpt. Each requires the heading of its day, which is a candidate too."""
        anchored = [entry for entry in self.catalogue.anchored if not self.is_shown(entry)]
        values = {**values, **dict.fromkeys(anchored, MUST_STAY)}
        made: dict[Entry | str, Candidate[Entry | str]] = {}

        def candidate(item: Entry | str) -> Candidate[Entry | str]:
            if item in made:
                return made[item]
            if isinstance(item, str):
                return made.setdefault(item, Candidate(item, _DAY_TOKENS, 0.0))
            value, terms = values.get(item, 0.0), item.excerpt.terms
            return made.setdefault(item, Candidate(item, cost_of(item), value, partial(required, item), terms))

        def required(entry: Entry) -> list[Candidate[Entry | str]]:
            day = entry.message.source.line.day
            return [*map(candidate, self._context(entry)), *([candidate(day)] if day else [])]

        return [candidate(entry) for entry in values]

    def _context(self, entry: Entry) -> list[Entry]:
        """Return the excerpts without which this one could mislead, unless the request shows them."""
        message, parent = entry.message, entry.excerpt.parent
        context = self.catalogue.replacements(entry)
        if not message.is_tool:
            context += self._same_exchange(entry)
        context = [other for other in context if not self.is_shown(other)]
        return context if parent is None else [*context, message.entries[parent]]

    def _same_exchange(self, entry: Entry) -> list[Entry]:
        message, partner = entry.message, entry.message.partner
        if partner and message.tokens + partner.tokens <= min(_SHORT_EXCHANGE, _EXCHANGE_SHARE * self.room):
            return [*message.entries, *partner.entries]
        together = message.entries if message.tokens <= min(_SHORT_MESSAGE, _MESSAGE_SHARE * self.room) else []
        if partner and message.is_users and any(value.kind in CONTACT_KINDS for value in entry.excerpt.values):
            return [*together, *partner.entries[:_START_OF_A_REPLY]]
        return together


def cost_of(entry: Entry) -> int:
    """Estimate the tokens that an excerpt adds to a note, with its speaker or the mark of a gap."""
    return entry.excerpt.tokens + (1 if entry.number else _LINE_TOKENS)


def holds_facts(entry: Entry) -> bool:
    return bool(entry.message.is_tool or entry.excerpt.values or entry.excerpt.anchored)


def quotations(entries: Iterable[Entry]) -> dict[IndexedMessage, Line]:
    """Return a line for each message that has some of these excerpts, oldest first."""
    lines, last = {}, -1
    ordered = sorted(entries, key=lambda entry: (not entry.message.source.line.is_recalled, entry.message.number))
    for message, own in groupby(ordered, lambda entry: entry.message):
        line, text = message.source.line, message.source.quote({entry.number for entry in own})
        lines[message] = replace(line, text=text, after_gap=line.after_gap or message.number != last + 1)
        last = message.number
    return lines
