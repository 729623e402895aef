"""One user's record, as every kind of store keeps it: a JSON document with a version.

Version 2 holds conversations, each with the sentences kept from it. Version 1 held labelled values and summaries
without their sentences. Those cannot be recovered, so its entries are carried along unchanged until they expire.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import orjson

from ctxcli.core.jsonio import loads
from ctxcli.engine.services import StoredQuote

VERSION = 2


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
class Version1Entry:
    kind: Literal["fact", "summary"]
    key: str  # a fact's key, or a summary's conversation
    label: str
    text: str
    conversation: str
    at: float
    expires: float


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


def encode(record: Record) -> bytes:
    return orjson.dumps({"version": VERSION, "conversations": record.conversations, "entries": record.entries})


def decode(data: bytes | None) -> Record:
    """Raises `ValueError` with the reason."""
    if data is None:
        return Record()
    try:
        document = loads(data)
        version = document["version"]
        if version in (1, VERSION):
            conversations = document["conversations"] if version == VERSION else ()
            entries = sorted((Version1Entry(**entry) for entry in document["entries"]), key=lambda entry: entry.at)
            return Record(tuple(map(_conversation, conversations)), tuple(entries))
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError("it is damaged") from error
    raise ValueError(f"its version is {version!r}, and this ctx reads versions 1 to {VERSION}")


def _conversation(held: dict[str, Any]) -> Conversation:
    facts = (Fact(_quote(f["quote"]), f["expires"], tuple(map(tuple, f["anchors"]))) for f in held["facts"])
    return replace(Conversation(**held), facts=tuple(facts), summary=tuple(map(_quote, held["summary"])))


def _quote(quote: dict[str, Any]) -> StoredQuote:
    return StoredQuote(quote["speaker"], tuple(quote["sentences"]), quote["at"], quote["number"])
