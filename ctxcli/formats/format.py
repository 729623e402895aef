"""What a format's module declares, as its `FORMAT`, for the registry to list."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from ctxcli.core.transcript import Api, Json, Message, Transcript
from ctxcli.formats.apps.ledger import AgentLedger
from ctxcli.formats.entries import LOG_KEYS, Converted, Entries
from ctxcli.formats.finding import Rule


class Match(IntEnum):
    """How sure a format is that a conversation is its own. The surest reads it."""

    NO = 0
    FALLBACK = 1
    BY_SETTINGS = 2  # the messages would suit other formats too
    BY_MESSAGES = 3
    CERTAIN = 4


class Sample:
    """A conversation of unknown format, with the field names and types in it gathered in one pass."""

    def __init__(self, values: Sequence[Any], body: Json, key: str | None, response: Json) -> None:
        self.body, self.key, self.response = body, key, response  # `key` is None for a bare list of entries
        self.entries: list[Json] = [value for value in values if isinstance(value, dict)]
        self.first = self.entries[0] if self.entries else {}
        self.fields: set[str] = set().union(*self.entries)
        contents = [content for entry in self.entries if type(content := entry.get("content")) is list]
        self.parts: list[Json] = [part for content in contents for part in content if isinstance(part, dict)]
        self.part_fields: set[str] = set().union(*self.parts)
        self.part_types = {str(part.get("type")) for part in self.parts}

    def any_has(self, name: str) -> bool:
        """Whether some entry has this field, and something in it."""
        return name in self.fields and any(entry.get(name) for entry in self.entries)


@dataclass(frozen=True, slots=True)
class Style:
    """How a writer is asked to write."""

    key: str  # the field that holds the messages
    keep_metadata: bool = False
    bare: bool = False  # only the messages are printed, so a system prompt has to be among them
    strict: bool = False  # nothing but what the API takes
    model: str | None = None

    def cleaned(self, raw: Json, api_keys: Set[str]) -> Json:
        """A copy of a message with the fields that this style keeps."""
        if self.strict:
            return {k: v for k, v in raw.items() if k in api_keys or (self.keep_metadata and k in LOG_KEYS)}
        if self.keep_metadata or LOG_KEYS.isdisjoint(raw):
            return dict(raw)
        return {key: value for key, value in raw.items() if key in api_keys or key not in LOG_KEYS}


def _none(*_: Any) -> None:
    return None


def _never(_: Json) -> bool:
    return False


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class ApiFormat:
    """A format that is written back as it was read."""

    name: str  # what --format takes
    title: str
    api: Api
    key: str  # the field that holds the messages

    # Recognising
    recognise: Callable[[Sample], Match]
    key_in: Callable[[Mapping[str, Any]], str | None] | None = (
        None  # for a field of messages that no earlier format has
    )
    is_entry: Callable[[Json], bool] = _never  # for entries that have no role

    # Reading
    read: Callable[[Entries, Json], list[Message]]
    lone_entry: Callable[[Any], Json | None] = _none  # what the API takes in place of a list of one
    settings: Callable[[Json], Json] = lambda body: body  # the body, spelled as `read_envelope` reads it
    continues: Callable[[Json], bool] = _never  # whether the body says that the provider keeps earlier turns
    reply: Callable[[Json, Entries], Message | None] = _none  # from a logged response, if it is this API's
    assemble: Callable[[list[Json]], Json | None] = _none  # a response from the events of its stream, likewise

    # Checking
    rules: tuple[Rule, ...]  # repairs are made in this order

    # Writing
    write: Callable[[Sequence[Message], Json, Style], Json]  # the body's new fields; None removes one
    fields: frozenset[str]  # what a request may have at the top level
    hoists_system: bool = False  # `write` may move a later system message into the top-level prompt
    model_key: str | None = "model"
    required: Json = field(default_factory=dict)  # defaults for the fields that a request must have
    with_output_limit: Callable[[Json, int], Json]
    cache_mark: Callable[[Message], Json | None] = _none  # the cache breakpoint on a message, as it was read
    with_cache_mark: Callable[[Message, Json], Message | None] = _none  # None if the message cannot bear one
    restate: "Callable[[Transcript, list[Message], Json], tuple[ApiFormat, list[Message], Json]] | None" = None
    """For a format that no API takes: the format, messages and body of the request that stands for it."""

    def request_body(self, body: Mapping[str, Any], key: str | None = None) -> Json:
        """The fields that the API takes, and the one that holds the messages."""
        return {name: held for name, held in body.items() if (name in self.fields or name == key) and held is not None}

    def is_request(self, body: Mapping[str, Any]) -> bool:
        """Whether this is a body as it would be sent, and not a log's record of a conversation."""
        return bool(body) and (self.model_key is None or self.model_key in body) and self.fields.issuperset(body)


@dataclass(frozen=True, slots=True)
class Folder:
    """Where a coding agent keeps its logs, for `--app`."""

    default: str
    moved_by: Mapping[
        str, str
    ]  # environment variables, the strongest first, each with the folder's path below its value
    patterns: tuple[str, ...]  # of the logs in it


@dataclass(frozen=True, slots=True)
class Application:
    """A program's own log or export, which is written as a request. Set `is_event`, `key_in` or `is_entry`."""

    name: str
    api_format: ApiFormat
    convert: Callable[[Entries, Json], Converted]
    is_event: Callable[[Json], bool] = _never  # the whole file, or list, that holds such a value is one log
    key_in: Callable[[Json], str | None] | None = None  # for a record of its own: the list or object of entries
    is_entry: Callable[[Json], bool] = _never  # a message of its own
    folder: Folder | None = None
    ledger: type[AgentLedger] | None = None  # for a log of events, a quick reader of its bills alone
    database: Callable[[str], Iterator[Json]] | None = None  # the records in its SQLite file, given the path
    run_of: Callable[[Json, Json], tuple[str, float] | None] | None = None
    """Where a run's totals include earlier runs: the session and the total, from its first and last events."""

    @property
    def is_agent(self) -> bool:
        return bool(self.folder or self.ledger or self.run_of)
