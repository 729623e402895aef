"""Chooses the sentences that are remembered of a conversation, and writes the note that brings them back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from ctxcli.core.markers import REDACTED, Note
from ctxcli.engine.edits import AddNote
from ctxcli.engine.memo import Memo
from ctxcli.engine.notes.catalogue import Catalogue
from ctxcli.engine.notes.classifier import probability
from ctxcli.engine.notes.entries import Entry
from ctxcli.engine.notes.excerpts import Excerpt, Source, anchor_matches, spoken_source
from ctxcli.engine.notes.layout import Line, day_of, heading, render
from ctxcli.engine.notes.selection import Selection, quotations
from ctxcli.engine.notes.sentences import GAP, is_question, sentence_spans
from ctxcli.engine.notes.values import Value, find_values
from ctxcli.engine.settings import Memory, StoredQuote
from ctxcli.engine.view import View

MEMORY_TOKENS = 400
_LIKELY, _POSSIBLE = 0.5, 0.25  # the classifier's probabilities; in doubt, the user's words are kept
_ASKED_FOR = 0.3  # the share of the question that its best match must hold
_REPLY_TOKENS = 80  # of one answer, among the facts
_LINE_TOKENS = 3  # for a speaker and a line break
_AFTER_A_VALUE = 2  # messages: the answer, which may refuse it, and the user's next, which may take it back
# Entries of version 1 have no speaker. Their facts come before their summaries, as a user's words do before answers.
_RANKED_AS, _SHOWN_AS = {"fact": "user", "summary": "assistant"}, {"fact": "summary"}


def whole_quote(speaker: str, text: str, at: float, number: int) -> StoredQuote:
    """A message with all its sentences."""
    starts = [start for start, _ in sentence_spans(text)]
    sentences = tuple(text[start:end] for start, end in pairwise([*starts, len(text.rstrip())]))
    return StoredQuote(speaker, sentences, at, number)


def quoted_text(quote: StoredQuote) -> str:
    """The sentences that were kept, with a mark wherever others are left out."""
    return " ".join("".join(run).rstrip() if kept else GAP for kept, run in groupby(quote.sentences, bool))


def values_in(text: str) -> list[Value]:
    """Ids, contact details, amounts, dates and the like, but not every bare number."""
    return [value for value in find_values(text) if value.kind != "number"]


def around_values(quotes: Sequence[StoredQuote]) -> list[StoredQuote]:
    """The messages of one conversation in which the user gave a value, and those just after."""
    near = _after([quote.number for quote in quotes if quote.speaker == "user" and values_in(quoted_text(quote))])
    return [quote for quote in quotes if quote.number in near]


def _after(numbers: Collection[int]) -> set[int]:
    return {number + later for number in numbers for later in range(_AFTER_A_VALUE + 1)}


@dataclass(frozen=True)
class Chooser:
    memo: Memo
    anchors: tuple[str, ...]

    def tokens(self, quotes: Sequence[StoredQuote]) -> int:
        return sum(self.memo.meter.texts([quoted_text(quote) for quote in quotes])) + _LINE_TOKENS * len(quotes)

    def best(self, quotes: Sequence[StoredQuote], room: int) -> list[StoredQuote | None]:
        """For each quote, what is left of it when only the best sentences that fit in `room` tokens stay."""
        return list(quotes) if self.tokens(quotes) <= room else _Candidates(self, quotes).best(room)

    def facts(self, said: Sequence[StoredQuote], before: Sequence[StoredQuote]) -> list[StoredQuote]:
        """Of these whole messages, what outlasts a summary: all but general talk, and the answers to it.

        `before` are the facts from earlier in the conversation.
        """
        telling = [quote for quote in (*before[-_AFTER_A_VALUE:], *said) if self._tells(quote)]
        asked = [quote for quote in telling if quote.speaker == "user"]
        wanted = {quote.number for quote in telling} | {quote.number + 1 for quote in asked}
        wanted |= _after([quote.number for quote in asked if find_values(quoted_text(quote))])
        facts = [
            quote if quote.speaker == "user" else self.best([quote], _REPLY_TOKENS)[0]
            for quote in said
            if quote.number in wanted
        ]
        return [fact for fact in facts if fact]

    def _tells(self, quote: StoredQuote) -> bool:
        source = self.source(_lines([quote], _RANKED_AS)[0])
        return any(_tells(excerpt, quote.speaker != "assistant") for excerpt in source.excerpts)

    def source(self, line: Line) -> Source:
        anchored = tuple(anchor_matches(line.text, self.anchors))
        return self.memo.once(spoken_source, line, self.memo.meter.texts, anchored)


def _tells(excerpt: Excerpt, is_users: bool, reply: float = 0.0) -> bool:
    """Whether it may matter another day. `reply` is the classifier's evidence for the answer to a user's words.

    A bare number counts only from the user, as answers are full of them.
    """
    if excerpt.anchored or any(is_users or value.kind != "number" for value in excerpt.values):
        return True
    in_doubt = is_users and probability(excerpt.evidence + reply) > _POSSIBLE
    return (probability(excerpt.evidence) > _LIKELY or in_doubt) and not is_question(excerpt.text)


class _Candidates:
    """Quotes with their features worked out, to choose from as often as needed."""

    def __init__(self, chooser: Chooser, quotes: Sequence[StoredQuote]) -> None:
        self._quotes = quotes
        self._catalogue = Catalogue()
        for source in map(chooser.source, _lines(quotes, _RANKED_AS)):
            self._catalogue.add([source] if source.excerpts else [])

    def best(self, room: int, query: str | None = None) -> list[StoredQuote | None]:
        """Given a query, which may be empty, general talk is left out unless it matches."""
        selection, found = Selection(self._catalogue, room), self._catalogue.index.search(query or "")

        def wanted(entry: Entry) -> bool:
            message = entry.message
            if query is None or (found.coverage > _ASKED_FOR and message.number in found.own):
                return True
            partner = message.partner
            if message.is_users:
                return _tells(entry.excerpt, True, partner.evidence if partner else 0.0)
            asked = partner.entries if partner else []
            return _tells(entry.excerpt, False) or any(_tells(each.excerpt, True, message.evidence) for each in asked)

        chosen = selection.choose(selection.values(found, wanted), room)
        texts = {message.position: line.text for message, line in quotations(chosen).items()}
        return [_cut_to(quote, texts[place]) if place in texts else None for place, quote in enumerate(self._quotes)]


def _cut_to(quote: StoredQuote, text: str) -> StoredQuote | None:
    """The quote with only the sentences that stand whole in `text`."""
    kept, done = [], 0
    for sentence in quote.sentences:
        place = text.find(sentence.strip(), done) if sentence else -1
        is_next = place >= 0 and not text[done:place].replace(GAP, "").strip()
        kept.append(sentence if is_next else "")
        done = place + len(sentence.strip()) if is_next else done
    return replace(quote, sentences=tuple(kept)) if any(kept) else None


def memory_note(view: View, memory: Memory, room: int) -> AddNote | None:
    """The best of what is remembered, less what the request already shows, within `room` tokens."""
    memo, language = view.memo, view.history.language
    chooser = Chooser(memo, view.settings.anchors)
    # With --stable the note is part of the cached prefix, so it cannot follow this conversation or its question.
    current, query = ((), "") if view.settings.stable else (memory.current, view.query)
    visible = "\n".join([item.head.text for item in view.items]) if current else ""
    hidden = tuple(quote for quote in current if not _shows(visible, quote))
    earlier = memo.once(_Candidates, chooser, memory.earlier)
    title = heading(Note.MEMORY, language)
    free = room - memo.note_tokens(Note.MEMORY, title)
    while free > 0:
        # This conversation is served first, since it may replace what came earlier.
        own = list(filter(None, memo.once(chooser.best, hidden, free // 2 if memory.earlier else free)))
        others = filter(None, memo.once(earlier.best, free - chooser.tokens(own), query))
        kept = sorted([*others, *own], key=lambda quote: quote.at)
        if not kept:
            break
        text = f"{title}\n{render(_lines(kept, _SHOWN_AS), language)}"
        if (excess := memo.note_tokens(Note.MEMORY, text) - room) <= 0:
            return AddNote(Note.MEMORY, text, "remembered from this user's conversations")
        free -= excess
    return None


def _shows(visible: str, quote: StoredQuote) -> bool:
    return all(part.strip() in visible for sentence in quote.sentences for part in sentence.split(REDACTED))


def _lines(quotes: Sequence[StoredQuote], speakers: Mapping[str, str]) -> list[Line]:
    numbers = [-1, *(quote.number for quote in quotes)]
    return [
        Line(speakers.get(q.speaker, q.speaker), quoted_text(q), day_of(q.at), after_gap=q.number != before + 1)
        for before, q in zip(numbers, quotes, strict=False)
    ]
