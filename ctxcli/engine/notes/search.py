"""BM25 over messages, where a message also gains from its neighbours and from the stretch of talk around it."""

import heapq
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ctxcli.core import lazy
from ctxcli.engine.notes.terms import terms
from ctxcli.engine.notes.values import MONTHS

_Scores = dict[int, float]
_K1, _B = 1.0, 0.5
_NEIGHBOURS = {-2: 0.15, -1: 0.25, 1: 0.4, 2: 0.2}  # an answer follows the words that a question shares with it
_STRETCH = 12  # messages
_STRETCH_WEIGHT = 0.3
_NAMED_SPEAKER = 3.0
# These bound the work of a search however long the conversation is.
MOST_HITS = 120
_POSTINGS_PER_HIT = 17

_MONTH_NAMES = "|".join(month if month != "may" else "(?-i:May)(?! I\\b)" for month in MONTHS)
_ASKED_DATE = lazy.pattern(
    rf"(?:\b(\d\d?)(?:st|nd|rd|th)? (?:of )?)?\b({_MONTH_NAMES})\b(?: (\d\d?)(?!\d))?"
    r"|(?<!\d)(\d\d?)月(?:(\d\d?)[日号])?",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True, slots=True)
class Document:
    terms: tuple[str, ...]  # each as often as it counts
    speaker: str = ""  # as a search term


@dataclass(frozen=True)
class Matches:
    """Scores by document number."""

    scores: _Scores = field(default_factory=dict)  # with what the neighbours and the speaker add
    own: _Scores = field(default_factory=dict)
    best: float = 1.0  # of the scores
    coverage: float = 0.0  # the share of the question that the best match holds, from 0 for "go ahead" to 1
    asked: dict[str, float] = field(default_factory=dict)  # the weight of each of the question's terms


def date_terms(day: str) -> tuple[str, ...]:
    """The terms by which a question finds what was said on an ISO date."""
    return (f"@{int(day[5:7])}", f"@{int(day[5:7])}-{int(day[8:10])}", day[:4]) if day else ()


def _asked_dates(query: str) -> list[str]:
    asked = []
    for day_before, name, day_after, number, chinese_day in _ASKED_DATE.findall(query):
        month = MONTHS.index(name.casefold()) + 1 if name else int(number)
        day = day_before or day_after or chinese_day
        # People tell of a day on that day or soon after.
        asked += [f"@{month}", *(f"@{month}-{int(day) + later}" for later in range(3) if day)]
    return asked


class Index:
    def __init__(self) -> None:
        self._postings: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._documents: list[Document] = []
        self._speakers: Counter[str] = Counter()
        self._length = 0

    def add(self, document: Document) -> None:
        for term, frequency in Counter(document.terms).items():
            self._postings[term].append((len(self._documents), frequency))
        self._documents.append(document)
        self._speakers[document.speaker] += 1
        self._length += len(document.terms)

    def frequency(self, term: str) -> int:
        """How many documents hold the term."""
        return len(self._postings.get(term, ()))

    def search(self, query: str, before: int | None = None, hits: int = MOST_HITS) -> Matches:
        """Among the documents before `before`."""
        limit = len(self._documents) if before is None else before
        words = terms(query)
        named = {word for word in words if self._speakers[word] > 1}
        asked = {word: math.sqrt(rarity) for word, rarity in words.items() if rarity and word not in named}
        asked |= dict.fromkeys(_asked_dates(query), 1.0)
        weights = {term: weight * self._idf(term) for term, weight in asked.items() if self.frequency(term)}
        own, stretches = self._bm25(weights, limit, hits * _POSTINGS_PER_HIT)
        if not own:
            return Matches()
        scores: _Scores = defaultdict(float)
        for number in heapq.nlargest(hits, own, key=own.__getitem__):
            scores[number] += own[number]
            for offset, share in _NEIGHBOURS.items():
                scores[number + offset] += share * own[number]
        for stretch in heapq.nlargest(hits // _STRETCH, stretches, key=stretches.__getitem__):
            for number in range(stretch * _STRETCH, (stretch + 1) * _STRETCH):
                scores[number] += _STRETCH_WEIGHT * stretches[stretch]
        documents = self._documents
        boosted = {
            number: score * _NAMED_SPEAKER if documents[number].speaker in named else score
            for number, score in scores.items()
            if 0 <= number < limit
        }
        best = set(documents[max(own, key=own.__getitem__)].terms) | named
        coverage = sum([rarity for word, rarity in words.items() if word in best]) / max(1.0, sum(words.values()))
        return Matches(boosted, own, max(boosted.values()), coverage, weights)

    def _idf(self, term: str) -> float:
        return math.log((len(self._documents) + 1) / (self.frequency(term) + 0.5))

    def _bm25(self, asked: dict[str, float], limit: int, allowance: int) -> tuple[_Scores, _Scores]:
        """The score of each document and of each stretch."""
        own: _Scores = defaultdict(float)
        stretches: _Scores = defaultdict(float)
        documents = self._documents
        average = max(1.0, self._length / max(1, len(documents)))
        for word in sorted(asked, key=self.frequency):
            postings, weight = self._postings[word], asked[word]
            in_stretch: dict[int, int] = defaultdict(int)
            for number, frequency in postings[-allowance:]:
                if number < limit:
                    damping = _K1 * (1 - _B + _B * len(documents[number].terms) / average)
                    own[number] += weight * frequency * (_K1 + 1) / (frequency + damping)
                    in_stretch[number // _STRETCH] += 1
            for stretch, hits in in_stretch.items():
                stretches[stretch] += weight * hits * (_K1 + 1) / (hits + _K1)
            if (allowance := allowance - len(postings)) <= 0:
                break
        return own, stretches
