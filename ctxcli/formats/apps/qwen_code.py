"""Qwen Code's sessions: a chain of events whose messages have Gemini's parts, with telemetry among them."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct

from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.formats.apis import chat
from ctxcli.formats.apps.history import billed_once, branches, repeated
from ctxcli.formats.apps.ledger import NULL, AgentLedger, Response, seconds
from ctxcli.formats.as_chat import logged, to_chat
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child, children, first, identifier, role_of
from ctxcli.formats.format import Application, Folder

_TELEMETRY_NAMES = {
    "promptTokenCount": "input_token_count",
    "cachedContentTokenCount": "cached_content_token_count",
    "candidatesTokenCount": "output_token_count",
    "thoughtsTokenCount": "thoughts_token_count",
    "totalTokenCount": "total_token_count",
}


class _Message(Struct, gc=False):
    parts: Raw = NULL


class _Payload(Struct, gc=False, rename="camel"):
    ui_event: dict[str, Any] | None = None
    custom_title: str | None = None


class _Event(Struct, gc=False, rename="camel"):
    type: str | None = None
    session_id: str | None = None
    forked_from: Any = None
    timestamp: str | float | None = None
    cwd: str | None = None
    git_branch: str | None = None
    model: str | None = None
    message: _Message | None = None
    usage_metadata: dict[str, Any] | None = None
    system_payload: _Payload | None = None


class _Ledger(AgentLedger):
    """Telemetry reports each request just before its reply does, and is all that subagents and compactions leave."""

    Event = _Event

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._reported: dict[str, Response] = {}  # by telemetry alone so far

    def add(self, event: _Event) -> Response | None:
        self.id, self.project = event.session_id or self.id, self.project or event.cwd
        named = (event.session_id, first(event.forked_from, "sessionId"))
        self.billed.sessions += [name for name in named if isinstance(name, str) and name not in self.billed.sessions]
        if event.type == "user" and event.message and not self.prompt:
            self.note_prompt(event.message.parts)
        elif event.type == "assistant":
            self.model = event.model or self.model
            response = self._response(event, self.model, event.usage_metadata)
            if response.id in self._reported:
                return self._reported.pop(response.id)
            self.responses.append(response)
            return response
        elif payload := event.system_payload:
            self.title, report = payload.custom_title or self.title, payload.ui_event or {}
            if report.get("event.name") == "qwen-code.api_response":
                usage = {name: report.get(key) for name, key in _TELEMETRY_NAMES.items()}
                response = self._response(event, identifier(report, "model"), usage)
                response.agent = identifier(report, "subagent_type", "subagent_name")
                if response.id:
                    self._reported[response.id] = response
                    self.responses.append(response)
        return None

    def _response(self, event: _Event, model: str | None, raw: Json | None) -> Response:
        """Replies log no id of their response, so its figures stand in for one."""
        usage = self.usage(raw)
        id = f"qwen/{usage.input_tokens}/{usage.cache_read}/{usage.output_tokens}" if usage else None
        return Response(id, model, seconds(event.timestamp), usage, branch=event.git_branch)


def convert(entries: Entries, record: Json) -> Converted:
    ledger = _Ledger(entries.path)
    responses = ledger.read(entries)
    parents: dict[str, str | None] = {}
    said: dict[str, list[Message]] = {}
    compactions, previous = set(), None
    for position, (event, response) in enumerate(zip(entries, responses, strict=True)):
        id = identifier(event, "uuid") or f"#{position}"
        if id not in parents:
            parents[id], said[id] = identifier(event, "parentUuid") if "parentUuid" in event else previous, []
        if history := children(child(event, "systemPayload"), "compressedHistory"):
            compactions.add(id)
            said[id] += (repeated(one) for turn in history for one in _messages(turn, position, LogFields(), entries))
        elif event.get("type") in ("user", "assistant", "tool_result"):
            log = response.log_fields(id) if response else LogFields(timestamp=entries.timestamp(event, "timestamp"))
            turn = {"role": "model" if response else "user"} | {"parts": child(event, "message").get("parts")}
            said[id] += _messages(turn, position, log, entries)
        previous = id

    def contexts() -> Iterator[list[Message]]:
        for path in branches(_without_gaps(parents), previous):
            context: list[Message] = []
            for id in path:
                if id in compactions:
                    yield context
                    context = []
                context += said[id]
            yield context

    return ledger.converted(billed_once(contexts()))


def _without_gaps(parents: dict[str, str | None]) -> dict[str, str | None]:
    """An event whose parent was lost, with a torn line, follows the event before it."""
    before = dict(zip(parents, [None, *parents], strict=False))
    return {id: parent if parent is None or parent in parents else before[id] for id, parent in parents.items()}


def _messages(turn: Json, position: int, log: LogFields, entries: Entries) -> list[Message]:
    return [logged(wire, entries, log) for wire in to_chat(turn, role_of(turn), position)]


def is_event(value: Json) -> bool:
    """Claude Code's events have the same ids, but another kind of message."""
    is_own = "systemPayload" in value or first(value.get("message"), "parts") is not None
    return is_own and "sessionId" in value and "type" in value


_FOLDER = Folder("~/.qwen/projects", {"QWEN_RUNTIME_DIR": "projects", "QWEN_HOME": "projects"}, ("*/chats/**/*.jsonl",))
FORMAT = Application("qwen-code", chat.FORMAT, convert, is_event=is_event, ledger=_Ledger, folder=_FOLDER)
