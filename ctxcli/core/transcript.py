"""The provider-neutral values that every format is read into.

A `Message` has the grain of an OpenAI chat message whatever the format: one assistant reply with all its calls, or
one tool result, or one stretch of user text. Its `raw` is whatever its format needs to write it back unchanged.
Messages and steps compare by identity, so they serve as cheap dictionary keys.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from ctxcli.core.usage import SessionCost, Terms, Usage

Api = Literal["chat", "responses", "anthropic", "gemini", "bedrock", "ai-sdk", "pydantic-ai"]
ToolChoice = Literal["auto", "none", "required"]
CacheMarks = Literal["system", "messages", "both"]

Json = dict[str, Any]
Role = Literal["system", "developer", "user", "assistant", "tool"]

SYNTHETIC = "ctx:"  # starts the neutral id of a call that has none in the log
_TITLE_CHARS = 80
# Agents put tagged blocks and a folder's rules in the user's turn.
_ADDED_BY_AGENT = re.compile(r"\s*(?:<([a-z][\w-]*[_-][\w-]*)[ >].*?</\1>|# AGENTS\.md instructions.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Tool:
    """A function the model may call, or the schema that its answer must follow."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] | None = None
    strict: bool = False


@dataclass(frozen=True, slots=True)
class Envelope:
    api: Api = "chat"
    tools: tuple[Tool, ...] = ()
    system: tuple[str, ...] = ()  # a prompt that the caller sends apart, so it is counted and never written
    max_output: int | None = None
    continues: bool = False  # earlier turns live on the server, so a leading result needs no call here
    truncates_itself: bool = False  # the provider is asked to drop what does not fit
    drops_stale_thinking: bool = False  # the provider is asked to discard invalid thinking blocks itself
    hosted_tools: tuple[str, ...] = ()  # tools that the provider defines and words itself, such as web search
    offers_fetch: bool = False  # `ctx_show` is among the tools, or the deferred ones
    tool_choice: ToolChoice = "auto"
    forced_tool: str | None = None
    parallel_calls: bool = True
    output_schema: Tool | None = None
    thinking: Literal["enabled", "adaptive"] | None = None
    task_budget: bool = False  # the model is told how many tokens the whole task may take
    replays_reasoning: bool | None = None  # whether earlier turns' reasoning is sent again; None leaves it to the model
    cache_marks: CacheMarks | None = None  # where the request has cache breakpoints; tools count as system
    cache_long_lived: bool = False  # it asks for the provider's longer cache lifetime
    cache_in_memory: bool = False  # it asks OpenAI for minutes in place of a day
    cache_explicit: bool = False  # it switches off the caching that the provider does unasked
    price_terms: Terms = ()  # the service tier, speed and region that it asks for


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    arguments: str  # JSON text, or free text for a custom tool
    open: bool = False  # it needs no result straight after it: one may come later, or be kept by the provider


@dataclass(frozen=True, slots=True)
class Media:
    """An image, sound or file. The size is known only where the log holds the bytes or states it."""

    kind: Literal["image", "audio", "file"]
    width: int | None = None
    height: int | None = None
    detail: str | None = None
    pages: int | None = None  # of a PDF


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str = ""
    opaque_chars: int = 0  # length of a signature or of encrypted content


@dataclass(frozen=True, slots=True)
class LogFields:
    """What a log says about a message, beyond what the provider is sent."""

    id: str | None = None
    timestamp: float | None = None  # seconds since the epoch
    model: str | None = None
    usage: Usage | None = None
    latency: float | None = None  # seconds
    priority: float | None = None
    pinned: bool = False
    type: str | None = None  # "summary" or "retrieved"
    score: float | None = None
    source: str | None = None
    intent: str | None = None
    sent_tokens: int | None = None  # on a reply whose request was trimmed after it was logged: the tokens left
    prompt_edit: tuple[str, str] | None = None  # on a reply: the old and new system prompt, if it changed in a context
    billed: bool = True  # False for a reply that is only repeated as history and was paid for elsewhere
    agent: str | None = None  # on a reply: the subagent, or a trace's named agent, that made the request
    branch: str | None = None  # on a reply: the git branch that the agent was on
    bill_id: str | None = None  # on a reply: the same in every file that repeats it


@dataclass(frozen=True, slots=True)
class Ties:
    """What binds a message to its place, or to other messages, beyond a call and the results straight after it."""

    anchored: bool = False  # it changes tools or settings, is a compaction or is not understood, so it is never dropped
    links: tuple[str, ...] = ()  # ids; steps that share one stay or go together
    apart: bool = False  # a result that is valid without its call just before it, and so is a step of its own
    interim: bool = False  # a result that another is to follow
    leads: bool = False  # the provider would ignore or refuse a note put before it
    shares_turn: bool = False  # it is sent in one turn with the message before it
    unseen: tuple["Message", ...] = ()  # sent just before it, but not shown to the model, and so not counted


NO_TIES = Ties()


@dataclass(frozen=True, slots=True, eq=False)
class Message:
    role: Role
    texts: tuple[str, ...] = ()  # the text parts, in order
    calls: tuple[Call, ...] = ()
    call_id: str | None = None  # on a result: the call it answers
    name: str | None = None
    media: tuple[Media, ...] = ()
    reasoning: tuple[Reasoning, ...] = ()
    opaque: tuple[str, ...] = ()  # blocks that pass through unread, as JSON text, so that they can be counted
    log: LogFields = LogFields()
    line: int = 0
    raw: Any = None  # None for a message that ctx wrote
    original: "Message | None" = None  # on an edited message: the message as it was read
    flagged_error: bool = False  # on a result, in formats that have such a flag
    ties: Ties = NO_TIES

    @property
    def text(self) -> str:
        return self.texts[0] if len(self.texts) == 1 else "\n".join(self.texts)

    @property
    def as_read(self) -> "Message":
        return self.original or self

    @property
    def is_system(self) -> bool:
        return self.role in ("system", "developer")

    @property
    def is_empty(self) -> bool:
        return not (self.texts or self.calls or self.media or self.reasoning or self.opaque)

    def tied(self, **ties: Any) -> "Message":
        """For readers: the message with these fields of its `Ties` set."""
        return replace(self, ties=replace(self.ties, **ties))

    def with_log(self, **fields: Any) -> "Message":
        """For readers: the message with these of its `LogFields` set."""
        return replace(self, log=replace(self.log, **fields))

    def edited(self, **changes: Any) -> "Message":
        return replace(self, original=self.as_read, **changes)


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One message, with the results of its calls if it has any. It is kept or dropped whole."""

    messages: tuple[Message, ...]
    late: bool = False  # a result was logged after a later message, and has been moved up to its call

    @property
    def head(self) -> Message:
        return self.messages[0]

    @property
    def results(self) -> tuple[Message, ...]:
        return self.messages[1:]

    @property
    def is_orphan(self) -> bool:
        """Whether this is a result whose call is nowhere before it."""
        return self.messages[0].role == "tool" and not self.messages[0].ties.apart

    @property
    def anchored(self) -> bool:
        return any(message.ties.anchored for message in self.messages)

    @property
    def links(self) -> list[str]:
        return [link for message in self.messages for link in message.ties.links]

    @property
    def unanswered(self) -> list[Call]:
        answered = [result.call_id for result in self.results]
        waiting = []
        for call in self.head.calls:
            if call.id in answered:
                answered.remove(call.id)
            elif not call.open:
                waiting.append(call)
        return waiting

    def call_of(self, result: Message) -> Call | None:
        return next((call for call in self.head.calls if call.id == result.call_id), None)


@dataclass(frozen=True, slots=True, eq=False)
class Transcript:
    """One conversation."""

    id: str
    steps: tuple[Step, ...]  # the context as it stands now; a top-level system prompt is its first step
    envelope: Envelope = field(default_factory=Envelope)
    model: str | None = None
    path: str = ""
    line: int = 0
    format: str = "openai-chat"  # the name that --format takes
    shape: Literal["array", "record", "request"] = "array"  # what trim prints by default
    record: Mapping[str, Any] = field(default_factory=dict)  # the object around the messages, for the writer
    earlier: tuple[tuple[Step, ...], ...] = ()  # contexts that a compaction, a rewind or an edit ended, oldest first
    warnings: tuple[str, ...] = ()
    usage_warnings: tuple[str, ...] = ()  # about recorded usage, which matter only to a count
    user: str | None = None  # the end user whom the log names
    project: str | None = None  # an agent's working folder, or the service or project that a trace names
    earlier_envelopes: tuple[Envelope, ...] = ()  # one for each earlier context, where the log records them
    own_title: str | None = None  # the name that its application gave it
    agent: str | None = None  # the coding agent whose log it is
    session: SessionCost | None = None

    @property
    def title(self) -> str | None:
        """The application's own title, else the start of the user's first message."""
        heads = (step.head for steps in self.contexts for step in steps)
        said = (text for head in heads if head.role == "user" and not head.log.type for text in head.texts)
        return title_from([self.own_title or ""]) or title_from(said)

    @property
    def messages(self) -> list[Message]:
        return [message for step in self.steps for message in step.messages]

    @property
    def contexts(self) -> tuple[tuple[Step, ...], ...]:
        return (*self.earlier, self.steps)

    @property
    def envelopes(self) -> tuple[Envelope, ...]:
        """The tools and settings that each of `contexts` was sent with."""
        return (*(self.earlier_envelopes or [self.envelope] * len(self.earlier)), self.envelope)

    def place(self, message: Message | None = None) -> str:
        line = message.line if message and message.line else self.line
        return f"{self.path}:{line}" if self.path and line else self.path or self.id


class Heading(NamedTuple):
    """What a report calls a conversation by."""

    id: str
    title: str | None = None
    project: str | None = None
    started: float | None = None  # seconds since the epoch

    @classmethod
    def of(cls, transcript: Transcript) -> "Heading":
        times = (step.head.log.timestamp for steps in transcript.contexts for step in steps)
        return cls(transcript.id, transcript.title, transcript.project, next(filter(None, times), None))


def title_from(texts: Iterable[str]) -> str | None:
    """One short line from the first of these texts that has words which an agent did not add."""
    for text in texts:
        start = 0
        while added := _ADDED_BY_AGENT.match(text, start):
            start = added.end()
        if line := " ".join(text[start:].lstrip()[: 10 * _TITLE_CHARS].split()):
            return line if len(line) <= _TITLE_CHARS else f"{line[: _TITLE_CHARS - 1].rstrip()}…"
    return None


def is_turn(step: Step) -> bool:
    """Whether this step is the answer to a request, which held the steps before it."""
    return step.head.role == "assistant" and step.head.log.billed and step.head.log.type is None


def call_label(call_id: str | None, name: str | None = None) -> str:
    """A call or a result as the user knows it, so without any id that ctx made up."""
    logged_id = f"({call_id[:80]})" if call_id and not call_id.startswith(SYNTHETIC) else ""
    return f"{(name or '')[:80]} {logged_id}".strip() or "with no id"


def second_results(steps: Sequence[Step]) -> set[Step]:
    """The results that have no call because an earlier result has answered it."""
    answered: set[str | None] = set()
    found = set()
    for step in steps:
        if step.is_orphan and step.head.call_id in answered:
            found.add(step)
        answered.update(result.call_id for result in step.results)
    return found


def pair(messages: Iterable[Message]) -> tuple[Step, ...]:
    """Group messages into steps. Ids get reused, so a result goes to the newest step still waiting for its id."""
    groups: list[list[Message]] = []
    waiting: dict[str | None, list[int]] = {}
    late: set[int] = set()
    for message in messages:
        if message.role == "tool" and waiting.get(message.call_id) and not message.ties.apart:
            owner = waiting[message.call_id].pop()
            groups[owner].append(message)
            if owner != len(groups) - 1:
                late.add(owner)
            continue
        for call in message.calls:
            waiting.setdefault(call.id, []).append(len(groups))
        groups.append([message])
    return tuple(Step(tuple(group), index in late) for index, group in enumerate(groups))
