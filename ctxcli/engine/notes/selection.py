"""Chooses the excerpts that are worth most within a number of tokens."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from itertools import groupby

from ctxcli.engine.memo import Memo
from ctxcli.engine.notes import scoring
from ctxcli.engine.notes.catalogue import Catalogue, Entry, Listed
from ctxcli.engine.notes.excerpts import anchor_matches, spoken_source
from ctxcli.engine.notes.layout import Line
from ctxcli.engine.notes.search import Matches

Offer = tuple[list[Entry], scoring.Features]
Wanted = Callable[[Entry], bool]

_LINE_TOKENS, _DAY_TOKENS = 2, 8  # for a speaker, and for a date
_FOR_ESSENTIALS = 0.5
_LATEST_CONTACTS = 39
_MISSES_BEFORE_STOPPING = 40
_WHOLE_MATCH, _LONGEST_USERS_MATCH = 120, 10  # in tokens, and as a part of the room
_TRUSTED = 0.3  # the coverage from which a search is taken to have found what the question is about
_PLAINLY_NEEDED = 2  # matches that come before the user's other words
_REPETITION = 1.5  # what an excerpt loses for each factor of e by which the request already says it
_FOR_RECORDS = 0.5  # the share of the room that an agent's next call plainly needs
_SCRAP = 4  # tokens
_CONSIDERED = 6  # times the room, in tokens of candidates


class Selection:
    def __init__(
        self, catalogue: Catalogue, room: int, found: Matches | None = None, shown: AbstractSet[int] = frozenset()
    ) -> None:
        """`found` is a search for the question, and `shown` the positions that the request still holds whole."""
        self._catalogue, self.free, self._found, self._shown = catalogue, room, found or Matches(), shown
        self._room, self._only_facts = room, False
        self._taken: list[list[Entry]] = []  # each with what it cannot be shown without
        self._chosen: dict[Listed, set[int]] = {}
        self._days = {""}
        self._offered: list[tuple[float, int, list[Entry]]] = []
        self._discounts: dict[int, float] = {}
        self._covered: set[str] = set()
        question = catalogue.users[-1:]  # an excerpt is worth no less for sharing its words
        for message in (message for position in shown for message in catalogue.by_position[position]):
            if message not in question:
                self._covered.update(*(entry.excerpt.terms for entry in message.entries))

    def add_essentials(self, share: float = _FOR_ESSENTIALS) -> None:
        """Anchors; then, within a share of the room, the values that the user gave first, their contact details, and
        the reply that their last message answers."""
        leave = int(self.free * (1 - share))
        for entry in self._catalogue.essentials + self._catalogue.contacts[-_LATEST_CONTACTS:][::-1]:
            self._take([entry], 0 if entry.excerpt.anchored else leave)
        if len(users := self._catalogue.users) > 1 and users[-1].position in self._shown:
            before = self._catalogue.messages[users[-1].number - 1]
            if not (before.is_tool or before.is_users):
                self._take(before.entries, leave)

    def add_each(self, entries: Iterable[Entry], share: float) -> None:
        """These calls or records in turn, each if it fits within a share of the room."""
        leave = int(self.free * (1 - share))
        for entry in entries:
            self._take([entry], leave)

    def add_matches(self) -> None:
        """Only what bears on the question."""
        self._offered = self._ranked(self._catalogue.spoken[number] for number in self._found.scores)
        self.fill()

    def add_users_words(self, wanted: Wanted | None = None) -> None:
        """All of them, if they fit beside what the question plainly needs."""
        said, tokens = [], 0
        for message in reversed(self._catalogue.users):
            said.append(entries := [entry for entry in filter(wanted, message.entries) if self._lacks(entry)])
            if (tokens := tokens + self._cost(entries)) > self.free:
                return
        found = self._found
        for number in heapq.nlargest(_PLAINLY_NEEDED, found.scores, key=found.scores.__getitem__):
            if found.coverage >= _TRUSTED and self._comes_back_whole(message := self._catalogue.spoken[number]):
                self._take(message.entries)
        for_records = _FOR_RECORDS * self._room * self._catalogue.has_calls
        if self._cost(self._with_context([entry for entries in said for entry in entries])) <= self.free - for_records:
            for entries in said:
                self._take(entries)

    def add_best(self, wanted: Wanted | None = None) -> None:
        """Fill the note: the essentials, then the user's words, then whatever scores highest."""
        self.add_essentials()
        self.add_users_words(wanted)
        self._offered = self._ranked(self.candidates(), wanted)
        self.fill()

    def add_facts(self) -> None:
        """Fill the note with what holds values. A refusal may hold none, so each request brings its reply."""
        self._only_facts = True
        self.add_best(holds_facts)

    def candidates(self) -> list[Listed]:
        """The messages that are worth scoring for this note."""
        catalogue = self._catalogue
        shown = sum([message.tokens for position in self._shown for message in catalogue.by_position[position]])
        found = [catalogue.spoken[number] for number in self._found.scores]
        return list(dict.fromkeys([*catalogue.promising(_CONSIDERED * self.free + shown), *found]))

    def lines(self) -> list[Line]:
        """What has been chosen, oldest first."""
        lines, last = [], -1
        for message in sorted(self._chosen, key=lambda m: (not m.source.line.is_recalled, m.number)):
            line, chosen = message.source.line, self._chosen[message]
            after_gap = line.after_gap or message.number != last + 1
            lines.append(replace(line, text=message.source.quote(chosen), after_gap=after_gap))
            last = message.number
        return lines

    def quotes(self) -> dict[int, str]:
        """What has been chosen, by position."""
        return {message.position: message.source.quote(chosen) for message, chosen in self._chosen.items()}

    def give_back(self, tokens: int) -> None:
        """Undo the last choices, until about this many tokens are free again."""
        while self._taken and tokens > 0:
            for entry in self._taken.pop():
                self._chosen[entry.message].remove(entry.number)
                tokens -= entry.excerpt.tokens
                if not self._chosen[entry.message]:
                    del self._chosen[entry.message]

    def offers(self, messages: Iterable[Listed], wanted: Wanted | None = None) -> Iterator[Offer]:
        """What could be taken, each with the features that depend on this request."""
        spoken, found = self._catalogue.spoken, self._found
        matches = {spoken[n]: own for n, own in scoring.match_features(found).items()}
        since_named = self._catalogue.since_named
        newest = len(self._catalogue.messages)
        for message in messages:
            if message.position in self._shown:
                continue
            chosen = self._chosen.get(message, ())
            entries = [entry for entry in filter(wanted, message.entries) if entry.number not in chosen]
            features = matches.get(message, {})
            if message.speaker in found.speakers:
                features = features | {"named_speaker": 3}
            if message.is_tool:
                place = newest - message.number, message.calls_before, since_named(message.entries[0])
                yield from (([entry], scoring.tool_features(*place, since_named(entry))) for entry in entries)
                continue
            if self._catalogue.has_calls and not message.is_users:  # such replies mostly restate what a tool returned
                features = features | {"reply_beside_tools": 4, "reply_beside_tools_matches": 4 * ("match" in features)}
            if entries and "match" in features and self._comes_back_whole(message):
                yield entries, features
            else:
                yield from (([entry], features) for entry in entries if not _is_scrap(entry))

    def _comes_back_whole(self, match: Listed) -> bool:
        """A message that bears on the question is quoted whole unless it is long, and the user's may be longer."""
        if match.is_users and match.tokens <= self._room // _LONGEST_USERS_MATCH:
            return True
        return self._found.coverage >= _TRUSTED and match.tokens <= _WHOLE_MATCH

    def _ranked(self, messages: Iterable[Listed], wanted: Wanted | None = None) -> list[tuple[float, int, list[Entry]]]:
        """A heap of the offers, best first."""
        ranked = [
            (-scoring.score(features) - sum([entry.score for entry in entries]) / len(entries), key, entries)
            for key, (entries, features) in enumerate(self.offers(messages, wanted))
        ]
        heapq.heapify(ranked)
        return ranked

    def fill(self) -> None:
        """Take the best of what was last offered. Each is worth less for what the request already says."""
        ranked, discounts = self._offered, self._discounts
        too_large: list[tuple[float, int, list[Entry]]] = []
        while ranked and len(too_large) < _MISSES_BEFORE_STOPPING:
            cost, key, entries = heapq.heappop(ranked)
            fits_alone = entries[0].excerpt.tokens <= self.free
            if not (needed := self._with_context(entries) if fits_alone else entries):
                continue
            if not fits_alone or (tokens := self._cost(needed)) > self.free:
                too_large.append((cost, key, entries))
                continue
            discount = self._repetition(entries)
            cost += discount - discounts.get(key, 0.0)
            discounts[key] = discount
            if ranked and cost > ranked[0][0] + 1e-9:
                heapq.heappush(ranked, (cost, key, entries))
            else:
                self._add(needed, tokens)
        for offer in too_large:
            heapq.heappush(ranked, offer)

    def _repetition(self, entries: list[Entry]) -> float:
        said = {term: rarity for entry in entries for term, rarity in entry.excerpt.terms.items()}
        unsaid = sum([rarity for term, rarity in said.items() if term not in self._covered])
        return _REPETITION * math.log((sum(said.values()) + 0.1) / (unsaid + 0.1))

    def _take(self, entries: list[Entry], leave: int = 0) -> None:
        needed = self._with_context(entries)
        if needed and (tokens := self._cost(needed)) <= self.free - leave:
            self._add(needed, tokens)

    def _add(self, entries: list[Entry], tokens: int) -> None:
        self.free -= tokens
        self._taken.append(entries)
        for entry in entries:
            self._chosen.setdefault(entry.message, set()).add(entry.number)
            self._days.add(entry.message.source.line.day)
            self._covered.update(entry.excerpt.terms)

    def _lacks(self, entry: Entry) -> bool:
        return entry.message.position not in self._shown and entry.number not in self._chosen.get(entry.message, ())

    def _with_context(self, entries: list[Entry]) -> list[Entry]:
        """The excerpts that are lacking, with all that they could mislead without."""
        needed = [entry for entry in entries if self._lacks(entry)]
        seen = set(needed)
        for entry in needed:  # it grows as it is read
            message, parent = entry.message, entry.excerpt.parent
            context = self._catalogue.replacements(entry) + self._catalogue.answers(entry, self._only_facts)
            context = list(filter(self._lacks, context))
            if parent is not None and parent not in self._chosen.get(message, ()):
                context.append(message.entries[parent])
            needed += [other for other in dict.fromkeys(context) if other not in seen]
            seen.update(context)
        return needed

    def _cost(self, entries: list[Entry]) -> int:
        """An estimate of the tokens that these add to the note."""
        tokens = 0
        for message, own in groupby(entries, lambda entry: entry.message):
            chosen = self._chosen.get(message, ())
            if sizes := [entry.excerpt.tokens for entry in own if entry.number not in chosen]:
                tokens += sum(sizes) + (len(sizes) + len(chosen) < len(message.entries))
                if not chosen:
                    tokens += _LINE_TOKENS + _DAY_TOKENS * (message.source.line.day not in self._days)
        return tokens


def _is_scrap(entry: Entry) -> bool:
    """A few words such as "Of course!", which say nothing without the rest of their message."""
    return entry.excerpt.tokens <= _SCRAP and len(entry.message.entries) > 1 and not entry.excerpt.values


def holds_facts(entry: Entry) -> bool:
    return bool(entry.message.is_tool or entry.excerpt.values or entry.excerpt.anchored)


def catalogue_of(lines: Sequence[Line], memo: Memo, anchors: tuple[str, ...] = ()) -> Catalogue:
    """A catalogue of spoken lines, in which each line's position is its index."""
    catalogue = Catalogue()
    for line in lines:
        source = memo.once(spoken_source, line, memo.meter.texts, tuple(anchor_matches(line.text, anchors)))
        catalogue.add([source] if source.excerpts else [])
    return catalogue


def best_quotes(catalogue: Catalogue, room: int, query: str = "") -> dict[int, str]:
    """By position, what is worth quoting in about `room` tokens in all."""
    selection = Selection(catalogue, room, catalogue.index.search(query))
    selection.add_best()
    return selection.quotes()
