"""What a provider's rule is made of: the request that it reads, the faults that it finds, and their repairs."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ctxcli.core.transcript import Json, Message, Step, Transcript
from ctxcli.formats.content import as_parts
from ctxcli.formats.turns import Share
from ctxcli.pricing import Model

Phase = Literal["log", "request"]


class Repair(NamedTuple):
    """Steps to put in the place of one. A rule makes at most one repair of a step."""

    step: Step
    replacement: tuple[Step, ...]
    action: Literal["dropped", "shortened", "added", "moved", "repaired"]
    reason: str


@dataclass(frozen=True, slots=True)
class Finding:
    severity: Literal["error", "warning"]  # an error means that the provider would refuse the request
    rule: str
    problem: str
    fix: str
    message: Message | None = None
    repair: Repair | Literal["on writing"] | None = None  # what `ctx trim` does about it


@dataclass(frozen=True)
class Request:
    """A conversation as rules see it, whole or trimmed."""

    transcript: Transcript  # for its format and settings, and its steps as they were logged
    steps: Sequence[Step]
    body: Json
    model: Model
    alternate: bool = False  # the user asked for alternating roles
    seams: Container[Step] = ()  # the steps that now follow a different turn than in the log
    # A session passes its memo, so that the same repair gives the same objects at every turn.
    once: Callable[..., Any] = lambda function, *arguments: function(*arguments)

    @cached_property
    def messages(self) -> list[Message]:
        return [message for step in self.steps for message in step.messages]


class Rule(NamedTuple):
    """`ctx check` reports what `find` yields, and `ctx trim` makes the repairs that those findings carry.

    `repairs` says whether that happens to the whole log before any stage sees it, or to the trimmed request. A rule
    that repairs the request also meets messages that ctx wrote, which have no `raw`.
    """

    find: Callable[[Request], Iterable[Finding]]
    repairs: Phase | None = None


def error(
    rule: str,
    problem: str,
    fix: str,
    message: Message | None = None,
    repair: Repair | Literal["on writing"] | None = None,
) -> Finding:
    return Finding("error", rule, problem, fix, message, repair)


def warning(rule: str, problem: str, fix: str, message: Message | None = None, repair: Repair | None = None) -> Finding:
    return Finding("warning", rule, problem, fix, message, repair)


def raw_entries_of(message: Message) -> tuple[Json, ...]:
    """The entries that a message was read from. A top-level system prompt has none."""
    raw = message.raw.turn if isinstance(message.raw, Share) else message.raw
    return (raw,) if isinstance(raw, dict) else raw if isinstance(raw, tuple) else ()


def blocks_of(message: Message) -> list[Json]:
    """The parts of a turn that belong to this message."""
    content = message.raw.content if isinstance(message.raw, Share) else None
    return [content] if isinstance(content, dict) else [part for part in as_parts(content) if isinstance(part, dict)]


def has_split_results(step: Step) -> bool:
    """Whether a step's results were logged in more than one turn."""
    return len(step.messages) > 2 and len({id(result.raw.turn) for result in step.results}) > 1
