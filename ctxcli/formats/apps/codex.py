"""Codex CLI's rollout files: Responses items among events, with usage reported apart from the reply it is for."""

import re
from dataclasses import replace
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import decode

from ctxcli.core.transcript import Json, LogFields, Message, title_from
from ctxcli.formats.apis import responses
from ctxcli.formats.apis.responses import ItemReader, read_instructions, type_of
from ctxcli.formats.apps.history import limit_repeats, repeated, without_empty
from ctxcli.formats.apps.ledger import NULL, AgentLedger, Response, seconds
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child, children, first, identifier, optional, required
from ctxcli.formats.format import Application, Folder

_LOCAL_ITEMS = ("ghost_snapshot", "other")  # kept in the history, but never sent
_LOCAL_FIELDS = ("internal_", "metadata", "end_turn", "success")  # how the names start
_ADDED_BY_CODEX = re.compile(r"\s*(<[a-z_]+[ >]|# AGENTS\.md instructions)")  # in a user's message, but not a prompt
_REQUEST_HEADING = "## My request for Codex:"
_TOTALS = ("input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens")
_UNRECORDED_COMPACTION = (
    "an old Codex recorded no usage for its compactions, so the figures are too low by those requests"
)


class _Payload(Struct, gc=False):
    """The fields of every kind of event. Kinds differ in what they hold under one name, so few have a type."""

    type: Any = None
    id: Any = None
    forked_from_id: Any = None
    source: Any = None
    git: Any = None
    cwd: Any = None
    model: Any = None
    thread_settings: Any = None
    role: Any = None
    content: Raw = NULL
    message: Raw = NULL
    action: Any = None
    replacement_history: Raw = NULL
    compaction_response_id: Any = None
    response_id: Any = None
    usage: Any = None
    info: dict[str, Any] | None = None


class _Event(Struct, gc=False):
    type: str | None = None
    timestamp: Any = None
    payload: _Payload | None = None


class _Ledger(AgentLedger):
    """Newer versions report a request in a `token_usage_record`, and then, unless it compacted, in a `token_count`."""

    Event = _Event

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._agent: str | None = None
        self._branch: str | None = None
        self._tier: str | None = None
        self._total: Json = {}
        self._recorded: list[tuple[Response, Any]] = []  # since the total last moved, each with its raw usage
        self._searches = self._missing = 0

    def add(self, event: _Event) -> Response | None:
        if (payload := event.payload) is None:
            return None
        if event.type == "response_item":
            if payload.type == "web_search_call":
                self._searches += first(payload.action, "type") in ("search", None)  # opening a page is free
            elif payload.role == "user" and not self.prompt:
                self.note_prompt(payload.content)
        elif event.type == "event_msg":
            if payload.type == "token_count" and payload.info:
                return self._add_count(event, payload.info)
            if payload.type == "user_message" and not self.title:  # an editor puts its open files before the request
                self.title = title_from([(_text(decode(payload.message)) or "").rpartition(_REQUEST_HEADING)[2]])
            elif payload.type == "thread_settings_applied":
                self._tier = _text(first(payload.thread_settings, "service_tier"))
        elif event.type == "token_usage_record":
            figures = (first(payload.usage, name) for name in _TOTALS)  # a relay can give every response the same id
            if response := self._response(event, f"{payload.response_id}/{list(figures)}", payload.usage):
                response.model = _text(payload.model) or self.model
                self._recorded.append((response, payload.usage))
            return response
        elif event.type == "turn_context":
            self.model, self.project = _text(payload.model) or self.model, self.project or _text(payload.cwd)
        elif event.type == "session_meta":
            self._add_session(payload)
        elif event.type == "compacted":
            is_remote = b'"encrypted_content"' in bytes(payload.replacement_history)
            if is_remote and not payload.compaction_response_id:
                self.doubts[_UNRECORDED_COMPACTION] = None
        return None

    def _add_session(self, header: _Payload) -> None:
        """The first header is the file's own. Those of its ancestors may follow, with a copy of their history."""
        subagent = first(header.source, "subagent")
        spawned = first(subagent, "thread_spawn")
        if self.id is None:
            self.id, self._branch = _text(header.id), _text(first(header.git, "branch"))
            name = first(spawned, "agent_role") or first(subagent, "other") or subagent
            self._agent = _text(name) or "subagent" if subagent else None
        self.project = self.project or _text(header.cwd)
        related = header.id, header.forked_from_id, first(spawned, "parent_thread_id")
        self.billed.sessions += filter(None, map(_text, related))

    def _add_count(self, event: _Event, info: Json) -> Response | None:
        """A count has no id. A fork copies its parent's running totals, so those stand in for one."""
        last, total = info.get("last_token_usage"), info.get("total_token_usage")
        if not isinstance(total, dict):
            return self._response(event, None, last)
        if total == self._total:  # some versions report each request twice
            return None
        id = f"total/{[total.get(name, 0) for name in _TOTALS]}"
        recorded = next((response for response, usage in self._recorded if _input(usage) == _input(last)), None)
        if self._total:
            known = sum(_input(usage) for _, usage in self._recorded) + (0 if recorded else _input(last))
            self._missing += max(0, _input(total) - _input(self._total) - known)
        self._total, self._recorded = total, []
        if recorded and recorded.id:
            self.billed.aliases[id] = recorded.id
            return None
        return self._response(event, id, last)

    def _response(self, event: _Event, id: str | None, raw: Any) -> Response | None:
        if not (usage := self.usage(raw, {"service_tier": "priority" if self._tier == "fast" else self._tier})):
            return None
        if self._searches:
            usage, self._searches = usage.with_fee("web_searches", self._searches), 0
        self.responses.append(Response(id, self.model, seconds(event.timestamp), usage, self._agent, self._branch))
        return self.responses[-1]

    def close(self) -> None:
        if self.billed.sessions:  # else nothing tells a copy from a request of the same size
            super().close()
        if self._missing:
            stated = f"{self.path}: Codex's running total has {self._missing:,} input tokens"
            self.doubts[f"{stated} of requests that are not in the log, so the figures are too low"] = None


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _input(usage: Any) -> int:
    tokens = usage.get("input_tokens") if isinstance(usage, dict) else 0
    return tokens if type(tokens) is int else 0


class _Context:
    def __init__(self, opening: list[Message], entries: Entries, is_rewound: bool = False) -> None:
        self.is_rewound = is_rewound
        self.reader = ItemReader(opening, entries)
        self._bills: dict[int, LogFields] = {}  # by the position of the reply
        self._unclaimed: list[tuple[int, LogFields, int]] = []
        self.history = len(opening)  # how many of its messages came from an earlier context

    def bill(self, log: LogFields, line: int) -> None:
        """Usage is logged after its reply or in the middle of it, and before or after the results of its calls."""
        reader = self.reader
        position = len(reader.messages)
        if not reader.run:
            position -= 1
            while position >= self.history and reader.messages[position].role == "tool":
                position -= 1
        is_reply = bool(reader.run) or (position >= self.history and reader.messages[position].role == "assistant")
        if is_reply and position not in self._bills:
            self._bills[position] = log
        else:
            self._unclaimed.append((len(reader.messages) + bool(reader.run), log, line))
        if reader.run and type_of(reader.run[-1]) == "message":
            reader.finish()

    def messages(self, has_usage: bool) -> list[Message]:
        """A request whose response left no items, such as the one that compacts, becomes an empty reply."""
        messages: list[Message] = []
        unclaimed = self._unclaimed[::-1]
        for position, message in enumerate(self.reader.finish()):
            while unclaimed and unclaimed[-1][0] <= position and message.role != "tool":
                messages.append(_empty_reply(*unclaimed.pop()[1:]))
            if position in self._bills:
                message = replace(message, log=self._bills[position])
            elif has_usage or position < self.history:
                message = repeated(message)
            messages.append(message)
        return messages + [_empty_reply(log, line) for _, log, line in reversed(unclaimed)]


def _empty_reply(log: LogFields, line: int) -> Message:
    return Message("assistant", log=log, line=line, raw=())


class _Rollout:
    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self.contexts = [_Context([], entries)]
        self.prompt: list[Message] = []
        self._has_header = False
        self._model: str | None = None
        self._typed: set[str | None] = set()
        self._user_messages: list[tuple[_Context, int]] = []  # those not undone, each with its position
        self._repeats = 0

    def add(self, event: Json, response: Response | None) -> None:
        entries, context = self._entries, self.contexts[-1]
        kind, payload = _unwrapped(event)
        if response:
            entries.timestamp(event, "timestamp")  # for its warning
            context.bill(response.log_fields(), entries.line)
        elif kind == "response_item":
            _add(context, payload, LogFields(timestamp=entries.timestamp(event, "timestamp"), model=self._model))
            if payload.get("role") == "user" and type_of(payload) == "message":
                self._user_messages.append((context, len(context.reader.messages) - 1))
        elif kind == "turn_context":
            self._model = optional(payload, "model", str) or self._model
        elif kind == "session_meta" and not (self._has_header or context.reader.messages or context.reader.run):
            self._has_header = True
            self.prompt = read_instructions(optional(child(payload, "base_instructions"), "text", str), entries.line)
            context.reader.messages += self.prompt
        elif kind == "compacted":
            self._compact(payload)
        elif kind == "event_msg" and payload.get("type") == "user_message":
            self._typed.add(optional(payload, "message", str))
        elif kind == "event_msg" and payload.get("type") == "thread_rolled_back":
            self._undo(optional(payload, "num_turns", int) or 0)

    def _compact(self, payload: Json) -> None:
        context = _Context(list(self.prompt), self._entries)
        for item in children(payload, "replacement_history"):
            _add(context, item, LogFields())
        if payload.get("replacement_history") is None and (summary := optional(payload, "message", str)):
            _add(context, {"role": "user", "content": summary}, LogFields(type="summary"))
        context.history = len(context.reader.finish())
        self.contexts.append(context)

    def _undo(self, turns: int) -> None:
        """Goes back to before the user's last prompts, and so past any compaction since."""
        kept = None
        while turns > 0 and self._user_messages:
            context, position = self._user_messages.pop()
            message = context.reader.messages[position]
            if message.text in self._typed or not _ADDED_BY_CODEX.match(message.text):
                turns, kept = turns - 1, (context, position)
        if kept:
            self._repeats += kept[1]
            limit_repeats(self._repeats)
            self.contexts.append(_Context(kept[0].reader.messages[: kept[1]], self._entries, is_rewound=True))


def _unwrapped(event: Json) -> tuple[object, Json]:
    """An event's kind and payload. Early rollouts have a bare header, and then bare items."""
    if "payload" in event:
        return event.get("type"), required(event, "payload", dict)
    if "record_type" in event:
        return None, {}
    return "response_item" if "type" in event or "role" in event else "session_meta", event


def _add(context: _Context, item: Json, log: LogFields) -> None:
    if item.get("type") in _LOCAL_ITEMS:
        return
    sent = {key: value for key, value in item.items() if value is not None and not key.startswith(_LOCAL_FIELDS)}
    if isinstance(output := sent.get("output"), dict) and "content" in output:  # early versions add `success`
        sent["output"] = output["content"]
    context.reader.add(sent, log)


def is_event(value: Json) -> bool:
    if "payload" in value:
        return isinstance(value["payload"], dict) and "timestamp" in value and "type" in value and "role" not in value
    is_header = {"id", "timestamp"} <= value.keys() <= {"id", "timestamp", "instructions", "git"}
    return is_header or value == {"record_type": "state"}


def key_in(record: Json) -> str | None:
    """The earliest rollouts are one document."""
    return "items" if isinstance(record.get("session"), dict) and isinstance(record.get("items"), list) else None


def convert(entries: Entries, record: Json) -> Converted:
    ledger, rollout = _Ledger(entries.path), _Rollout(entries)
    reported = ledger.read(entries)
    for event, response in zip(entries, reported, strict=True):
        rollout.add(event, response)
    header = child(record, "session") or next(
        (event for event in entries if _unwrapped(event)[0] == "session_meta"), {}
    )
    ledger.id = ledger.id or identifier(header, "id")  # of an early rollout
    found = [(context.messages(bool(ledger.responses)), context.is_rewound) for context in rollout.contexts]
    contexts = [messages for messages, is_rewound in found if is_rewound or len(messages) > len(rollout.prompt)]
    return ledger.converted(without_empty(contexts))


_FOLDER = Folder(
    "~/.codex",
    {"CODEX_HOME": ""},
    tuple(
        f"{folder}/**/*.{ending}" for folder in ("sessions", "archived_sessions") for ending in ("jsonl", "jsonl.zst")
    ),
)
FORMAT = Application("codex", responses.FORMAT, convert, is_event, key_in, folder=_FOLDER, ledger=_Ledger)
