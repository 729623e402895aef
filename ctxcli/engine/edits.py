"""The edits that a stage can ask for. None of them can name half of a tool step."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctxcli.core.markers import Note
from ctxcli.core.transcript import Role
from ctxcli.core.usage import Usage
from ctxcli.engine.items import Item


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
