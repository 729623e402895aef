"""What stages may ask of the outside world. The `llm` and `memory` packages supply it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from ctxcli.core.usage import Usage


@dataclass(frozen=True)
class SummaryRequest:
    previous: str  # the summary so far, or ""
    messages: tuple[tuple[str, str], ...]  # the role and text of each newly removed message
    max_tokens: int
    language: Literal["en", "zh"]
    anchors: tuple[str, ...]  # sentences, each with its speaker, whose values the summary must repeat exactly


@dataclass(frozen=True)
class WrittenSummary:
    text: str | None  # None: use the offline summary
    warning: str | None = None
    calls: tuple[Usage, ...] = ()


class Summarizer(Protocol):
    def summarize(self, request: SummaryRequest) -> WrittenSummary: ...


class IntentLabeller(Protocol):
    def label(self, texts: Sequence[str], intents: Sequence[str]) -> list[str | None]: ...


@dataclass(frozen=True, slots=True)
class StoredQuote:
    """What is remembered of one message."""

    speaker: str  # "user" or "assistant"; "fact" or "summary" for an entry of version 1, nobody's exact words
    sentences: tuple[str, ...]  # all of the message's, each with the space after it; "" for one that was not kept
    at: float  # when it was said
    number: int = 0  # of the message in its conversation


@dataclass(frozen=True)
class Memory:
    """What is remembered of a user, oldest first."""

    earlier: tuple[StoredQuote, ...] = ()  # from their other conversations
    current: tuple[StoredQuote, ...] = ()  # from this one, for when a trim drops it
