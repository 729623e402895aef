"""Excerpts and messages at their places in a conversation."""

from dataclasses import dataclass, field

from ctxcli.engine.notes.excerpts import Excerpt, Source

Key = tuple[str, str]  # a kind of value, and what it belongs to


@dataclass(slots=True, eq=False)
class Entry:
    """An excerpt in the catalogue."""

    excerpt: Excerpt
    message: "IndexedMessage"
    number: int  # among the excerpts of its message
    new: float  # the summed rarity of its terms that nobody had said before
    cost: int  # the tokens that it adds to a note, with its speaker or the mark of a gap
    rare_words: dict[str, float] = field(default_factory=dict)  # if it is speech that has a value
    sure_keys: tuple[Key, ...] = ()  # the latest excerpt that has one of these may replace this one
    possible_keys: tuple[Key, ...] = ()  # the same, if their rare words are alike
    linked: tuple["Entry", ...] = ()  # a numbered list and the short answer that may choose from it name each other
    worth: float = 0.0  # per token, whatever the question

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
    whole_evidence: float  # the same, for all its words
    only_answers: bool  # it follows a question, and asks none
    entries: list[Entry] = field(default_factory=list)
    new: float = 0.0  # the sum over its entries
    partner: "IndexedMessage | None" = None  # the reply to a user's message, or the message that a reply answers
