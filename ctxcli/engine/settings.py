"""The settings of a trim, and the services in them, which the `llm` and `memory` packages supply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from ctxcli.core.usage import Usage
from ctxcli.settings import ShapingSettings

if TYPE_CHECKING:
    from ctxcli.engine.agent.tools import ToolTable
    from ctxcli.engine.pipeline import Pipeline
    from ctxcli.engine.strategies import Strategy


class Passage(NamedTuple):
    text: str
    score: float | None = None
    source: str | None = None
    topic: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Settings(ShapingSettings):
    """Everything that decides a trim, apart from the conversation and the model. Stages read it as `view.settings`.

    It adds the strategy, the budget, and what was read from the files and services that the user named.
    """

    strategy: "Strategy"
    max_tokens: int | Literal["auto"] | None = None
    stable: bool = False
    whole_question: bool = False  # go over the budget, within the window, rather than shorten the user's question
    drop_thinking: bool = False  # the provider has refused this conversation's thinking so far
    pins: tuple[tuple[str, str], ...] = ()  # from `pin`
    passages: tuple[Passage, ...] | None = None  # from `docs`
    anchors: tuple[str, ...] = ()  # from `anchor`
    moment: float | None = None  # from `now`, in seconds since the epoch
    intents: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    tools: "ToolTable" = ()
    summarizer: "Summarizer | None" = None
    labeller: "IntentLabeller | None" = None
    memory: "Memory | None" = None
    memory_tokens: int | None = None

    def __post_init__(self) -> None:
        """The values were checked in their own groups."""

    def __eq__(self, other: object) -> bool:
        return type(other) is Settings and all(getattr(self, name) == getattr(other, name) for name in _FIELDS)

    @cached_property
    def pipeline(self) -> "Pipeline":
        return self.strategy.pipeline(self)

    @property
    def adds(self) -> bool:
        """Whether anything is added to a request, even to one that fits."""
        return bool(self.pins or self.instruction or self.passages or self.memory)


_FIELDS = tuple(Settings.__dataclass_fields__)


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
