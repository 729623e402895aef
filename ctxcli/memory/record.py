"""One user's record, as every kind of store keeps it: a JSON document with a version.

It holds conversations, each with the sentences kept from it. `migration` has what is left of version 1.
A record also states which rules of redaction it has been through. An older one is redacted as it is read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import orjson

from ctxcli.core.jsonio import loads
from ctxcli.engine.notes.memory import around_values
from ctxcli.engine.settings import Memory, StoredQuote
from ctxcli.memory.migration import Version1Entry
from ctxcli.redaction import redact

VERSION = 2
_REDACTION = 3  # raise it when the redactor learns to find a secret that it used to miss


@dataclass(frozen=True, slots=True)
class Fact:
    quote: StoredQuote
    expires: float
    anchors: tuple[tuple[str, str], ...] = ()  # the label and text of each match of the user's own patterns


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    trail: str = ""  # the digests of its messages, with spaces between
    length: int = 0  # in messages
    last_timestamp: float | None = None  # as logged
    facts: tuple[Fact, ...] = ()
    summary: tuple[StoredQuote, ...] = ()
    summary_expires: float = 0.0


@dataclass(frozen=True, slots=True)
class Record:
    conversations: tuple[Conversation, ...] = ()  # the one that last changed comes last
    entries: tuple[Version1Entry, ...] = ()

    @property
    def expires(self) -> float:
        """When the last thing in it does."""
        return max(self._expiries(), default=0.0)

    def live(self, now: float) -> "Record":
        """Without what has expired. A conversation keeps its trail, so that its log does not bring the text back."""
        if self.expires <= now:
            return Record()
        conversations = (
            replace(
                held,
                facts=tuple(fact for fact in held.facts if fact.expires > now),
                summary=held.summary if held.summary_expires > now else (),
            )
            for held in self.conversations
        )
        return Record(tuple(conversations), tuple(entry for entry in self.entries if entry.expires > now))

    def _expiries(self) -> Iterator[float]:
        yield from (entry.expires for entry in self.entries)
        for held in self.conversations:
            yield held.summary_expires
            yield from (fact.expires for fact in held.facts)


def recall(record: Record, current: str | None = None) -> Memory:
    """Everything in the record, oldest first. Of the conversation named `current`, only the talk about values."""
    earlier = [quote for entry in record.entries for quote in entry.quotes()]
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


def encode(record: Record) -> bytes:
    versions = {"version": VERSION, "redaction": _REDACTION}
    return orjson.dumps({**versions, "conversations": record.conversations, "entries": record.entries})


def decode(data: bytes | None, patterns: tuple[str, ...] = ()) -> Record:
    """The stored record, with `patterns` redacted from an older one. Raises `ValueError` with the reason."""
    if data is None:
        return Record()
    try:
        document = loads(data)
        version = document["version"]
        if version in (1, VERSION):
            conversations = document["conversations"] if version == VERSION else ()
            entries = sorted((Version1Entry(**entry) for entry in document["entries"]), key=lambda entry: entry.at)
            record = Record(tuple(map(_conversation, conversations)), tuple(entries))
            return record if document.get("redaction", 0) >= _REDACTION else _redacted(record, patterns)
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError("it is damaged") from error
    raise ValueError(f"its version is {version!r}, and this ctx reads versions 1 to {VERSION}")


def _conversation(held: dict[str, Any]) -> Conversation:
    facts = (Fact(_quote(f["quote"]), f["expires"], tuple(map(tuple, f["anchors"]))) for f in held["facts"])
    return replace(Conversation(**held), facts=tuple(facts), summary=tuple(map(_quote, held["summary"])))


def _quote(quote: dict[str, Any]) -> StoredQuote:
    return StoredQuote(quote["speaker"], tuple(quote["sentences"]), quote["at"], quote["number"])


def _redacted(record: Record, patterns: tuple[str, ...]) -> Record:
    def quote(old: StoredQuote) -> StoredQuote:
        return replace(old, sentences=tuple(redact(sentence, patterns=patterns) for sentence in old.sentences))

    def fact(old: Fact) -> Fact:
        new = quote(old.quote)
        return Fact(new, old.expires, tuple(pair for pair in old.anchors if pair[1] in "".join(new.sentences)))

    conversations = (
        replace(held, facts=tuple(map(fact, held.facts)), summary=tuple(map(quote, held.summary)))
        for held in record.conversations
    )
    return Record(tuple(conversations), tuple(entry.redacted(patterns) for entry in record.entries))
