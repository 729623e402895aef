"""Claude Code's session files: one event per line, with a response split over several."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct, ValidationError
from msgspec.json import Decoder, decode

from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.core.usage import SessionCost, Usage
from ctxcli.formats.apis import anthropic
from ctxcli.formats.apps.history import billed_once
from ctxcli.formats.apps.ledger import NULL, AgentLedger, PlainTokens, Response, as_usage, seconds
from ctxcli.formats.content import as_parts, text_part
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child, first, identifier, json_text, optional, required
from ctxcli.formats.format import Application, Folder

_Count = Annotated[int, Meta(ge=0, lt=2**53)]
_SEARCH_COUNT, _RESULT_TAIL = re.compile(rb'"searchCount": ?(\d{1,6})'), 200  # it is at the end of a search's result
_UNIQUE_ID_CHARS = 20  # a relay's shorter id may stand for any number of responses
_BYTES_PER_TOKEN = 3.3  # of a reply's JSON, in real sessions
_MOST_BYTES_PER_TOKEN, _FRAMING_BYTES = 8, 100  # a reply that is longer than these allow has more tokens than it says
_MARKS_FINAL_USAGE = (2, 1, 51)  # earlier versions log no stop reason, even beside a reply's final usage
_OUTPUT_TOO_LOW = (
    "an old Claude Code recorded less output than some replies hold, so that figure is too low; see --recount"
)
_OUTPUT_ESTIMATED = (
    "Claude Code recorded no final usage for some replies, so their output is estimated from their length"
)


class _Lifetimes(Struct, gc=False, forbid_unknown_fields=True):
    ephemeral_5m_input_tokens: _Count = 0
    ephemeral_1h_input_tokens: _Count = 0


class _Thinking(Struct, gc=False, forbid_unknown_fields=True):
    thinking_tokens: _Count = 0


class _PlainUsage(Struct, gc=False, forbid_unknown_fields=True):
    """What nearly all usage looks like: tokens at standard rates, and nothing else."""

    input_tokens: _Count
    cache_read_input_tokens: _Count
    cache_creation_input_tokens: _Count
    output_tokens: _Count
    cache_creation: _Lifetimes | None = None
    output_tokens_details: _Thinking | None = None
    server_tool_use: dict[str, Literal[0]] | None = None
    service_tier: Literal["standard"] | None = None
    speed: Literal["standard"] | None = None
    inference_geo: Literal["", "global", "not_available"] | None = None
    iterations: Annotated[list[Raw], Meta(max_length=1)] | None = None
    fallback_credit: None = None


_PLAIN_USAGE = Decoder(_PlainUsage)


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: Raw = NULL
    usage: Raw = NULL
    stop_reason: str | None = "not logged"
    stop_details: Any = None


class _Attachment(Struct, gc=False):
    """A call outside the conversation, such as a compaction, is logged as `sent` and then as `came`."""

    type: Any = None
    source: Any = None
    sent: Any = None
    came: Any = None


class SessionEvent(Struct, gc=False, rename="camel"):
    """In the order in which they are logged, as that is the quickest to decode."""

    subagent: bool | str | None = msgspec.field(default=None, name="isSidechain")
    agent_id: str | None = None
    message: _Message | str | None = None
    attachment: _Attachment | None = None
    agent_name: str | None = msgspec.field(default=None, name="attributionAgent")
    type: str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    uuid: str | None = None
    timestamp: str | float | None = None
    tool_use_result: Raw = NULL
    cwd: str | None = None
    session_id: str | None = None
    version: Raw = NULL
    git_branch: str | None = None
    custom_title: str | None = None
    ai_title: str | None = None
    summary: Any = None
    session_cost: float | None = msgspec.field(default=None, name="totalCostUSD")
    start_time: Any = None


class SessionReply(Response, eq=False, gc=False):
    message_id: str | None = None
    size: int = 0  # bytes of its content
    is_final: bool = False  # else its output count is the one that opened the stream
    is_answered: bool = False  # a prompt or a result has come since its last line
    raw_usage: bytes = b""  # of its last line
    searches: int = 0


class SessionLedger(AgentLedger):
    Event: ClassVar[type] = SessionEvent

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.replies: list[SessionReply] = []
        self._by_id: dict[tuple[object, str | None], SessionReply] = {}
        self._latest: dict[object, SessionReply] = {}  # of each thread: the main one, or a subagent's
        self._seen: set[str | None] = set()
        self._titles: dict[int, str] = {}  # by rank
        self._call_models: dict[str, str] = {}
        self._session_id: str | None = None
        self._agent_id: str | None = None
        self._version = ""
        self.stated_usd: float | None = None
        self._origin: str | None = None
        self._has_main_thread = False

    def add(self, event: SessionEvent) -> Response | None:
        if (kind := event.type) == "progress":
            return None
        self._session_id = event.session_id or self._session_id
        if self.project is None:
            self.project = event.cwd  # where it began, as the agent may change folder
        if event.agent_id:
            self._agent_id = event.agent_id
        if kind != "assistant" and kind != "user":
            self.add_other(event)
            return None
        message = event.message
        if type(message) is not _Message or event.is_api_error_message or (event.uuid and event.uuid in self._seen):
            return None
        self._seen.add(event.uuid)
        if not (thread := event.subagent or None):
            self._has_main_thread = True
        latest = self._latest.get(thread)
        if kind == "assistant":
            return None if message.model == "<synthetic>" else self._add_line(event, message, thread, latest)
        if not (self.prompt or event.is_meta or event.is_compact_summary or (thread and self._has_main_thread)):
            self.note_prompt(message.content)
        if latest:
            latest.is_answered = True
            if searched := _SEARCH_COUNT.search(event.tool_use_result, len(event.tool_use_result) - _RESULT_TAIL):
                latest.searches += int(searched[1])
        return None

    def _add_line(
        self, event: SessionEvent, message: _Message, thread: object, latest: SessionReply | None
    ) -> SessionReply:
        """One content block of a reply. Its lines share an id, and most repeat the usage."""
        reply, raw_usage = self._by_id.get((thread, message.id)), bytes(message.usage)
        if reply is None or raw_usage != reply.raw_usage or message.stop_reason == "refusal":
            usage = self._usage_of(message)
            if reply and reply.is_answered and usage and reply.usage and usage.input_tokens != reply.usage.input_tokens:
                reply = None  # a relay can give every response the same id
            if reply is None:
                reply = self._begin(event, message, thread, latest)
            if usage and (not reply.usage or usage.output_tokens >= reply.usage.output_tokens):
                reply.usage = usage
        reply.raw_usage, reply.is_answered = raw_usage, False
        reply.size += len(message.content)
        if message.stop_reason is not None:
            reply.is_final = True
        return reply

    def _begin(
        self, event: SessionEvent, message: _Message, thread: object, latest: SessionReply | None
    ) -> SessionReply:
        at = seconds(event.timestamp)
        if at and latest and latest.at and at < latest.at:  # a reply is never earlier than the one before it
            at = latest.at
        agent = (event.agent_name or "subagent") if thread else None
        reply = self._latest[thread] = SessionReply(None, message.model, at, None, agent, event.git_branch, message.id)
        if not self.replies:
            self._version = str(decode(event.version))
        self.replies.append(reply)
        if message.id:
            self._by_id[thread, message.id] = reply
        return reply

    def _usage_of(self, message: _Message) -> Usage | PlainTokens | None:
        try:
            plain = None if message.stop_reason == "refusal" else _PLAIN_USAGE.decode(message.usage)
        except ValidationError:
            plain = None
        if plain is None or not (
            plain.input_tokens or plain.cache_read_input_tokens or plain.cache_creation_input_tokens
        ):
            ending = {"stop_reason": message.stop_reason, "stop_details": message.stop_details}
            return self.usage(decode(message.usage, type=Json | None), {"content": decode(message.content), **ending})
        write, long = plain.cache_creation_input_tokens, 0
        if lifetimes := plain.cache_creation:
            write = write or lifetimes.ephemeral_5m_input_tokens + lifetimes.ephemeral_1h_input_tokens
            long = min(write, lifetimes.ephemeral_1h_input_tokens)
        thinking = plain.output_tokens_details.thinking_tokens if plain.output_tokens_details else 0
        return PlainTokens(
            plain.input_tokens, plain.cache_read_input_tokens, write - long, long, plain.output_tokens, thinking
        )

    def add_other(self, event: SessionEvent) -> None:
        if event.type == "cost-state":
            self.stated_usd, self._origin = event.session_cost, event.start_time and str(event.start_time)
        elif (call := event.attachment) and call.type == "model_call":
            source = str(call.source)
            self._call_models[source] = str(first(call.sent, "model") or self._call_models.get(source, ""))
            if usage := self.usage(first(call.came, "usage")):
                model, at = self._call_models[source] or None, seconds(event.timestamp)
                self.replies.append(
                    SessionReply(None, model, at, usage, source, event.git_branch, event.uuid, is_final=True)
                )
        elif title := event.custom_title or event.ai_title or (event.type == "summary" and event.summary):
            self._titles[2 if event.custom_title else 1 if event.ai_title else 0] = str(title)

    def close(self) -> None:
        self._estimate_missing_output()
        for reply in self.replies:
            reply.id = f"{reply.message_id or self.path}/{reply.usage and reply.usage.input_tokens}"
            if len(reply.message_id or "") < _UNIQUE_ID_CHARS:
                reply.id += f"/{reply.usage and reply.usage.output_tokens}/{reply.at}"
            if reply.searches and reply.usage:
                reply.usage = as_usage(reply.usage).with_fee("web_searches", reply.searches)
        self.responses = list(self.replies)
        last = self._latest.get(None) or next(reversed(self.replies), None)
        self.model, self.title = last.model if last else None, self._titles[max(self._titles)] if self._titles else None
        self.id = self._session_id
        if self._call_models and not self._has_main_thread:
            self.id, self.title = f"{self._session_id}-{self._agent_id}", "Calls outside the conversation"
        elif self._agent_id and not self._has_main_thread:  # a subagent's file carries its parent's session id
            self.id = f"agent-{self._agent_id}"
        self.session = SessionCost(self._session_id or self.path, self.stated_usd, self._origin)
        super().close()

    def _estimate_missing_output(self) -> None:
        version = tuple(map(int, re.findall(r"\d{1,9}", self._version)))
        is_unmarked = bool(version) and version < _MARKS_FINAL_USAGE
        for reply in self.replies:
            if reply.is_final or not (usage := reply.usage):
                continue
            if reply.size <= usage.output_tokens * _MOST_BYTES_PER_TOKEN + _FRAMING_BYTES:
                continue
            if is_unmarked:
                self.doubts[_OUTPUT_TOO_LOW] = None
            else:
                self.doubts[_OUTPUT_ESTIMATED] = None
                output = round(reply.size / _BYTES_PER_TOKEN)
                reply.usage = replace(as_usage(usage), output=output, reasoning=0, estimated=True)


@dataclass(slots=True)
class _Turn:
    role: str
    line: int
    log: LogFields
    uuid: str | None
    is_prompt: bool
    messages: list[Message] | None = None
    blocks: dict[str, Any] = field(default_factory=dict)  # by their JSON, as a line can be written twice


@dataclass(slots=True, eq=False)
class _Exchange:
    """A prompt and all that follows it. Parallel calls fork the chain of events too, so only a prompt can rewind."""

    parent: "_Exchange | None"
    turns: list[_Turn] = field(default_factory=list)

    def with_ancestors(self) -> list[_Turn]:
        path = [self]
        while parent := path[-1].parent:
            path.append(parent)
        return [turn for exchange in reversed(path) for turn in exchange.turns]


class _Preserved(NamedTuple):
    """What a compaction keeps word for word, and the event after which it goes."""

    anchor: str | None
    uuids: list[str]
    turns: list[_Turn]


class _Thread:
    def __init__(self) -> None:
        self._root = self._current = _Exchange(None)
        self._ended: list[_Exchange] = []
        self._owners: dict[str | None, _Exchange] = {None: self._root}  # in the order of the conversation
        self._replies: dict[Response | None, _Turn] = {}
        self._ids: set[str | None] = set()
        self._preserved: _Preserved | None = None

    def add(self, event: Json, response: Response | None, entries: Entries) -> None:
        uuid, kind = identifier(event, "uuid"), event.get("type")
        if uuid and uuid in self._owners:
            return
        named = self._owners.get(identifier(event, "parentUuid")) if "parentUuid" in event else None
        owner, message = named or self._current, _message_in(event)
        if event.get("subtype") == "compact_boundary":
            self._preserved = self._to_preserve(child(event, "compactMetadata"))
            owner = self._begin(self._root)
        elif message is not None:
            role = "assistant" if kind == "assistant" else "user"
            blocks = [block for block in map(_accepted, as_parts(message.get("content"))) if block]
            anthropic.read_turn({"role": role, "content": blocks}, 0, LogFields())  # so that a fault names this line
            if is_prompt := kind == "user" and not any(block.get("type") == "tool_result" for block in blocks):
                self._begin(owner)
            turn = self._turn(event, response, role, is_prompt, entries)
            turn.blocks.update((json_text(block), block) for block in blocks)
            owner = self._current
        if uuid:
            self._owners[uuid] = owner
        if self._preserved and uuid and self._preserved.anchor == uuid:
            self._restore(self._preserved)

    def _begin(self, parent: _Exchange) -> _Exchange:
        if parent is not self._current:
            self._ended.append(self._current)
        self._current = _Exchange(parent)
        return self._current

    def _to_preserve(self, metadata: Json) -> _Preserved:
        listed, segment = child(metadata, "preservedMessages"), child(metadata, "preservedSegment")
        uuids = [uuid for uuid in optional(listed, "uuids", list) or () if isinstance(uuid, str)]
        head, tail = identifier(segment, "headUuid"), identifier(segment, "tailUuid")
        if not uuids and head in self._owners and tail in self._owners and head and tail:
            known = list(filter(None, self._owners))
            uuids = known[known.index(head) : known.index(tail) + 1]
        wanted = set(uuids)
        turns = [turn for turn in self._current.with_ancestors() if turn.uuid in wanted] if wanted else []
        return _Preserved(identifier(listed, "anchorUuid") or identifier(segment, "anchorUuid"), uuids, turns)

    def _restore(self, preserved: _Preserved) -> None:
        """The next event names the anchor or a preserved event as its parent, and follows all of them."""
        moved = {}
        for turn in preserved.turns:
            if turn.is_prompt:
                self._begin(self._current)
            self._current.turns.append(turn)
            moved[turn.uuid] = self._current
        owner, self._owners[preserved.anchor] = self._owners[preserved.anchor], self._current
        for uuid in preserved.uuids:
            self._owners.pop(uuid, None)
            owner = self._owners[uuid] = moved.get(uuid, owner)
        self._preserved = None

    def _turn(self, event: Json, response: Response | None, role: str, is_prompt: bool, entries: Entries) -> _Turn:
        if response in self._replies:
            return self._replies[response]
        id, uuid = identifier(child(event, "message"), "id"), identifier(event, "uuid")
        id, timestamp = id if id and id not in self._ids else uuid, entries.timestamp(event, "timestamp")
        self._ids.add(id)
        if response:
            log = response.log_fields(id)
        else:  # a reply that the ledger lacks was written by the program, with no request
            log = LogFields(
                id, timestamp, type="summary" if event.get("isCompactSummary") else None, billed=role == "user"
            )
        turn = _Turn(role, entries.line, log, uuid, is_prompt)
        self._current.turns.append(turn)
        if response:
            self._replies[response] = turn
        return turn

    def branches(self) -> Iterator[list[Message]]:
        last = self._current.turns[-1] if self._current.turns else None
        for leaf in (*self._ended, self._current):
            turns = leaf.with_ancestors()
            for turn in turns:
                turn.messages = turn.messages or _messages(turn, is_last=turn is last)
            yield [message for turn in turns for message in turn.messages or ()]


def _message_in(event: Json) -> Json | None:
    """What the event adds to the conversation. A prompt typed while the agent works is logged as an attachment."""
    if event.get("type") in ("user", "assistant"):
        return None if event.get("isApiErrorMessage") else required(event, "message", dict)
    attached = child(event, "attachment") if event.get("type") == "attachment" else {}
    if attached.get("type") == "queued_command" and attached.get("commandMode") in (None, "prompt"):
        return {"content": attached.get("prompt")}
    return None


def _accepted(block: Any) -> Any:
    """The block as the API takes it, which is not at all if it is blank text."""
    if not isinstance(block, dict):
        return text_part(block) if isinstance(block, str) and block.strip() else None
    if block.get("type") == "text":
        return block if required(block, "text", str).strip() else None
    if block.get("type") == "tool_result" and isinstance(block.get("content"), list):
        inner = [part for part in block["content"] if not _is_blank(part)]
        return {**block, "content": inner or ""}
    return block


def _is_blank(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and not required(part, "text", str).strip()


def _messages(turn: _Turn, is_last: bool) -> list[Message]:
    blocks = list(turn.blocks.values())
    if not blocks and not turn.log.usage:
        return []
    if is_last and turn.role == "assistant" and blocks and blocks[-1].get("type") == "text":
        blocks[-1] = {**blocks[-1], "text": blocks[-1]["text"].rstrip()}  # a request cannot end in white space
    return anthropic.read_turn({"role": turn.role, "content": blocks}, turn.line, turn.log)


def conversation(entries: Entries, ledger: SessionLedger) -> Converted:
    responses = ledger.read(entries)
    main, subagents = _Thread(), defaultdict[object, _Thread](_Thread)
    for event, response in zip(entries, responses, strict=True):
        subagent = event.get("parent_tool_use_id") or event.get("isSidechain")
        (subagents[subagent] if subagent else main).add(event, response, entries)
    threads = (*subagents.values(), main)
    return ledger.converted([context for thread in threads for context in billed_once(thread.branches())])


def convert(entries: Entries, record: Json) -> Converted:
    return conversation(entries, SessionLedger(entries.path))


def is_event(value: Json) -> bool:
    """LangChain's messages have a `type` too, and a store may add a session id to them."""
    kind = value.get("type")
    if "role" in value or not isinstance(kind, str):
        return False
    if any(key in value for key in ("parentUuid", "isSidechain", "leafUuid", "isSnapshotUpdate")):
        return True
    if kind in ("user", "assistant"):
        return isinstance(value.get("message"), dict)
    is_message = kind in ("human", "ai", "tool") or (kind == "system" and "subtype" not in value)
    return "sessionId" in value and not is_message


_FOLDER = Folder(
    "~/.claude/projects",
    {"CLAUDE_CONFIG_DIR": "projects"},
    ("*/*.jsonl", "*/*/**/agent-*.jsonl", "*/*/subagents/model-calls/*.jsonl.record"),
)
FORMAT = Application("claude-code", anthropic.FORMAT, convert, is_event, folder=_FOLDER, ledger=SessionLedger)
