"""The settings of a trim. Every command loads this module, so it imports the engine only for types."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ctxcli.core.declaration import Group, group, setting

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


@group("What to keep and add")
class ShapingSettings(Group):
    reserve_output: int | None = setting(
        None, "Tokens kept for the reply. Default: the record's limit, or 2,000.", "N", least=0
    )
    margin: int | None = setting(None, "Spare tokens. Default: 256, or 10% for estimates.", "N", least=0)
    min_messages: int = setting(8, "Recent messages to shorten rather than drop.", "N", least=0)
    max_messages: int | None = setting(None, "Keep at most this many messages.", "N", least=1)
    keep_turns: int | None = setting(None, "Keep only this many turns verbatim.", "N", least=0)
    query: str | None = setting(None, "Recall for this, not the last question.", "TEXT", file="never")
    now: str | float | datetime | None = setting(None, "The time that ages count from.", "TIME", file="never")
    anchor: list[str] | None = setting(None, "A pattern whose matches notes must keep. Repeatable.", "REGEX")
    summary_tokens: int | None = setting(None, "The most that the summary may take.", "N", least=0)
    summary_role: Literal["user", "system"] = setting(
        "user", "The summary's role. Use system only for input you trust."
    )
    alternate: bool = setting(False, "Make roles alternate, as is done anyway for Mistral, Gemma and ShareGPT.")
    pin: list[str] | Mapping[str, Any] | None = setting(
        None, "A fact to state at both ends of the request. Repeatable.", "KEY=VALUE"
    )
    instruction: str | None = setting(None, "Text for the end of the request.", "TEXT")
    docs: Path | list[Mapping[str, Any]] | None = setting(None, "Retrieved passages, as JSONL.", "FILE", file="never")
    docs_tokens: int | None = setting(None, "The passages' budget. Default: 30% of all.", "N", least=0)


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
