"""Turns a user's record into what a request may be told."""

from collections.abc import Iterator
from dataclasses import replace

from ctxcli.core import lazy
from ctxcli.engine.notes.memory import around_values
from ctxcli.engine.services import Memory, StoredQuote
from ctxcli.memory.record import Conversation, Record, Version1Entry

_CURRENT = lazy.pattern(r" \((?:current|latest)\)|（(?:现为此|最新)）")


def recall(record: Record, current: str | None = None) -> Memory:
    """Everything in the record, oldest first. Of the conversation named `current`, only the talk about values."""
    earlier = [quote for entry in record.entries for quote in _version_1_quotes(entry)]
    own: list[StoredQuote] = []
    for held in record.conversations:
        if held.id == current:
            own = around_values([fact.quote for fact in held.facts])
        else:
            earlier += _quotes(held)
    return Memory(tuple(sorted(earlier, key=lambda quote: quote.at)), tuple(own))


def _quotes(held: Conversation) -> list[StoredQuote]:
    """One for each message, with the sentences that either layer holds."""
    quotes = {quote.number: quote for quote in held.summary}
    for quote in (fact.quote for fact in held.facts):
        both = zip(quote.sentences, quotes.get(quote.number, quote).sentences, strict=True)
        quotes[quote.number] = replace(quote, sentences=tuple(fact or summary for fact, summary in both))
    return [quotes[number] for number in sorted(quotes)]


def _version_1_quotes(entry: Version1Entry) -> Iterator[StoredQuote]:
    """Its speakers and its `(current)` marks were guesses, so none of it is passed off as a quotation."""
    lines = [f"{entry.label}: {entry.text}"] if entry.kind == "fact" else entry.text.splitlines()
    for number, line in enumerate(lines):
        yield StoredQuote(entry.kind, (_CURRENT.sub("", line),), entry.at, number)
