"""Excerpts and messages at their places in a conversation."""

from dataclasses import dataclass, field

from ctxcli.engine.notes.excerpts import Excerpt, Source


@dataclass(slots=True, eq=False)
class Entry:
    """An excerpt in the catalogue."""

    excerpt: Excerpt
    message: "IndexedMessage"
    number: int  # among the excerpts of its message
    new: float  # the summed rarity of its terms that nobody had said before
    new_for_speaker: float  # the same, for those that its speaker had not said
    score: float = 0.0  # without the signals that depend on the request

    @property
    def place(self) -> tuple[int, int]:
        return self.message.number, self.number


@dataclass(slots=True, eq=False)
class IndexedMessage:
    """A spoken message, or a call with its result, in the catalogue."""

    source: Source
    number: int
    position: int  # of the item that it came from
    is_tool: bool
    is_users: bool  # an earlier summary's prose counts as the user's: it is all that is left of their words
    tokens: int
    evidence: float  # the classifier's, for the excerpt that has most
    earlier: int  # the calls before this call, or the spoken messages before this one
    entries: list[Entry] = field(default_factory=list)
    speaker: str = ""  # their name, as a search term
    partner: "IndexedMessage | None" = None  # the reply to a user's message, or the message that a reply answers
    before: "IndexedMessage | None" = None
