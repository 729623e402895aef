"""The edits that a stage can ask for, none of which can name half of a tool step, and the record of those made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ctxcli.core.errors import CtxError, Status
from ctxcli.core.markers import Note
from ctxcli.core.transcript import Message, Role, Step
from ctxcli.core.usage import Usage
from ctxcli.engine.items import Item

Action = Literal["dropped", "shortened", "merged", "added", "moved", "repaired"]


@dataclass(frozen=True, slots=True)
class Drop:
    items: Sequence[Item]
    reason: str


@dataclass(frozen=True, slots=True)
class Shorten:
    """Replace the text of one message in a step. The pipeline ignores it unless it saves tokens."""

    item: Item
    index: int
    text: str
    reason: str
    keep_media: bool = True


@dataclass(frozen=True, slots=True)
class Hold:
    """Keep these items whole for as long as anything else can go. They are taken in order, each if it still fits."""

    items: Sequence[Item]


@dataclass(frozen=True, slots=True)
class Merge:
    items: Sequence[Item]
    reason: str


@dataclass(frozen=True, slots=True)
class Extend:
    """Add text to the end of a system message."""

    item: Item
    text: str
    reason: str


@dataclass(frozen=True, slots=True)
class AddNote:
    """The kind of note decides where it goes."""

    note: Note
    text: str
    reason: str
    role: Role = "user"
    sources: tuple[int, ...] = ()  # the positions of the items that it quotes


@dataclass(frozen=True, slots=True)
class Report:
    """Changes nothing: a warning for the user, or model calls to be paid for."""

    warning: str | None = None
    calls: tuple[Usage, ...] = ()


Edit = Drop | Shorten | Hold | Merge | Extend | AddNote | Report


@dataclass(frozen=True, slots=True)
class Change:
    stage: str
    action: Action
    messages: Sequence[Message]  # as they were before the change; for "added", the new message
    tokens_saved: int  # negative where tokens were added
    reason: str
    note: Note | None = None  # the kind of note that was added
    sources: Sequence[Step] = ()  # the steps that the note quotes


@dataclass
class ChangeLog:
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    calls: list[Usage] = field(default_factory=list)  # to the summary model

    def include(self, other: "ChangeLog") -> None:
        self.changes += other.changes
        self.warnings += other.warnings
        self.calls += other.calls


@dataclass(frozen=True)
class TrimmedSteps:
    """One request, before it is written in its format."""

    steps: tuple[Step, ...]
    tokens: int
    budget: int
    changelog: ChangeLog
    shortfall: tuple[tuple[str, int], ...] = ()  # if it cannot fit: what must stay, itemised; `steps` is untrimmed
    sent_once: tuple[int, ...] = ()  # the indexes of notes that the next request will lack; breakpoints go before them

    @property
    def fits(self) -> bool:
        return not self.shortfall


def cannot_fit(outcome: TrimmedSteps, place: str) -> CtxError:
    needed = sum(tokens for _, tokens in outcome.shortfall)
    items = ", ".join(f"{what} {tokens:,}" for what, tokens in outcome.shortfall)
    cause = f"what must stay takes {needed:,} tokens, over the budget of {outcome.budget:,}: {items}"
    return CtxError(cause, place, f"Raise --max-tokens to {needed:,} or more, or shorten those.", Status.REFUSED)
