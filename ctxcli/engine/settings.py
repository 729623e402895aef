"""The settings of a trim, as its stages read them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from ctxcli.settings import ShapingSettings

if TYPE_CHECKING:
    from ctxcli.engine.agent.tools import ToolTable
    from ctxcli.engine.pipeline import Pipeline
    from ctxcli.engine.services import IntentLabeller, Memory, Summarizer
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
