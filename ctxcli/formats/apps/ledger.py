"""What a coding agent's session was billed for, read from its events without reading the conversation.

An agent's module may define one `AgentLedger`. Its conversation reader, the quick sums of `--total` and the search for
responses that several files repeat then all take their figures from it.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any, ClassVar

from msgspec import Raw, Struct, ValidationError
from msgspec.json import Decoder, decode

from ctxcli.core.jsonio import dumps
from ctxcli.core.transcript import LogFields, Message, title_from
from ctxcli.core.usage import SessionCost, Usage
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import Malformed, first, listed
from ctxcli.formats.timestamps import read_timestamp
from ctxcli.formats.usage import read_usage

NULL = Raw(b"null")


class PlainTokens(Struct, gc=False):
    """A usage that is only tokens at standard rates. It is many times quicker to make than a `Usage`."""

    plain_input: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    output_tokens: int
    reasoning: int = 0  # among the output tokens

    @property
    def input_tokens(self) -> int:
        return self.plain_input + self.cache_read + self.cache_write + self.cache_write_long


def as_usage(usage: Usage | PlainTokens) -> Usage:
    if isinstance(usage, Usage):
        return usage
    reasoning = min(usage.reasoning, usage.output_tokens)
    sent = usage.plain_input, usage.cache_read, usage.cache_write, usage.cache_write_long
    return Usage(*sent, usage.output_tokens - reasoning, reasoning)


class Response(Struct, eq=False, gc=False):
    """One request to a model."""

    id: str | None  # the same in every file that repeats it
    model: str | None
    at: float | None
    usage: Usage | PlainTokens | None
    agent: str | None = None  # the subagent that made it
    branch: str | None = None

    def log_fields(self, id: str | None = None) -> LogFields:
        usage = as_usage(self.usage) if self.usage else None
        return LogFields(id, self.at, self.model, usage, agent=self.agent, branch=self.branch, bill_id=self.id)


@dataclass(slots=True)
class BilledIds:
    """The responses in one log, by which those that another log repeats are found."""

    responses: set[str] = field(default_factory=set)
    sessions: list[str] = field(default_factory=list)  # this one and its ancestors, if ids are unique only among them
    aliases: dict[str, str] = field(
        default_factory=dict
    )  # second ids that a copy may have, each with the response's own


class AgentLedger:
    """The responses of one file, and what it says of its session."""

    Event: ClassVar[type]  # a Struct with only the fields that `add` reads, so that decoding skips the rest

    def __init__(self, path: str) -> None:
        self.path = path
        self.responses: list[Response] = []
        self.billed = BilledIds()
        self.id: str | None = None
        self.model: str | None = None  # the one in use at the end
        self.project: str | None = None
        self.title: str | None = None
        self.prompt: str | None = None  # the start of the user's first message
        self.session: SessionCost | None = None
        self.doubts: dict[str, None] = {}  # warnings about the figures
        self.faults: list[str] = []  # in one event's usage; they are reported with its line

    def add(self, event: Any) -> Response | None:
        """Takes in the next event. Returns the response that it reports, if any, which later events may amend."""
        raise NotImplementedError

    def close(self) -> None:
        """Settles what depends on the whole file."""
        self.billed.responses = {response.id for response in self.responses if response.id}

    @classmethod
    @cache
    def decoder(cls) -> Decoder[Any]:
        return Decoder(cls.Event)

    def usage(self, raw: Any, response: dict[str, Any] | None = None) -> Usage | None:
        return read_usage(raw, self.faults, response)

    def note_prompt(self, content: Raw) -> None:
        """Takes a user message's text, or list of parts, as the prompt if there is none yet."""
        texts = (first(part, "text") or part for part in listed(decode(content)))
        self.prompt = self.prompt or title_from(text for text in texts if isinstance(text, str))

    def read(self, entries: Entries) -> list[Response | None]:
        """Takes in a whole parsed file, and returns the response that each of its events reports."""
        found, decoder = [], self.decoder()
        for event in entries:
            try:
                found.append(self.add(decoder.decode(dumps(event))))
            except ValidationError as error:
                raise Malformed(f"a field has the wrong type: {error}") from None
            entries.report_usage_faults(self.faults)
            self.faults.clear()
        self.close()
        entries.usage_warnings += self.doubts
        return found

    def converted(self, contexts: list[list[Message]]) -> Converted:
        """The conversation. Responses that are in none of its contexts come first, each as a lone empty reply."""
        held = Counter(message.log.bill_id for context in contexts for message in context if message.log.usage)
        unlogged = []
        for response in (response for response in self.responses if response.usage):
            held[response.id] -= 1
            if held[response.id] < 0:
                unlogged.append([Message("assistant", log=response.log_fields())])
        contexts = [*unlogged, *contexts]
        title = self.title or self.prompt
        return Converted(contexts, self.model, self.id, project=self.project, title=title, session=self.session)


def seconds(timestamp: Any) -> float | None:
    """An event's time, or None if it has none that can be read."""
    try:
        if isinstance(timestamp, str) and timestamp.endswith("Z"):  # as agents write it, and far quicker to read
            return datetime.fromisoformat(timestamp).timestamp()
        return read_timestamp(timestamp) if timestamp and type(timestamp) in (str, int, float) else None
    except ValueError:
        return None
