"""What a trim did. The same records serve `--explain` and replay's figures per stage."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ctxcli.core.errors import CtxError, Status
from ctxcli.core.markers import Note
from ctxcli.core.transcript import Message, Step
from ctxcli.core.usage import Usage

Action = Literal["dropped", "shortened", "merged", "added", "moved", "repaired"]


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
