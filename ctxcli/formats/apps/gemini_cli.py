"""Gemini CLI's sessions: one JSON document, or lines that add, replace and rewind messages."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from msgspec import Raw, Struct, field

from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.formats.apis import gemini
from ctxcli.formats.apps.history import limit_repeats, repeated, without_empty
from ctxcli.formats.apps.ledger import NULL, AgentLedger, Response, seconds
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child, children, first, identifier, listed, optional, required
from ctxcli.formats.format import Application, Folder

_TYPES = ("user", "gemini", "info", "warning", "error")
_USAGE_NAMES = {
    "input": "promptTokenCount",
    "cached": "cachedContentTokenCount",
    "output": "candidatesTokenCount",
    "thoughts": "thoughtsTokenCount",
    "tool": "toolUsePromptTokenCount",
}
# The log drops the signatures that Gemini 3 requires on calls. This is the value that Google documents for that case.
_NO_SIGNATURE = "skip_thought_signature_validator"


class _Event(Struct, gc=False, rename="camel"):
    """The session's header, a message, or an update to either."""

    session_id: str | int | None = None
    project_hash: str | None = None
    kind: Any = None
    summary: Any = None
    id: str | int | None = None
    type: str | None = None
    timestamp: Any = None
    model: str | None = None
    content: Raw = NULL
    tokens: dict[str, Any] | None = None
    messages: "list[_Event] | None" = None
    update: "_Event | None" = field(default=None, name="$set")


class _Ledger(AgentLedger):
    """A later line with a reply's id amends it. Resuming a session of the older kind copies it into a new file."""

    Event = _Event

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.by_id: dict[str, Response] = {}
        self._agent: str | None = None
        folders = PurePath(path).parts  # newer versions name the folder after the project
        self.project = folders[folders.index("chats", 1) - 1] if "chats" in folders[1:] else None

    def add(self, event: _Event) -> None:
        if event.session_id is not None and event.project_hash:
            self.id, self.project = str(event.session_id), self.project or event.project_hash
            self._agent = "subagent" if event.kind == "subagent" else None
            self.billed.sessions.append(self.id)
        if isinstance(event.summary, str):
            self.title = event.summary
        for inner in [event.update] if event.update else event.messages or ():
            self.add(inner)
        if event.type == "user" and not self.prompt:
            self.note_prompt(event.content)
        elif event.type == "gemini" and event.tokens:
            self.model, id = event.model or self.model, str(event.id)
            if usage := self.usage({name: event.tokens.get(key) for key, name in _USAGE_NAMES.items()}):
                self.by_id[id] = Response(id, self.model, seconds(event.timestamp), usage, self._agent)

    def close(self) -> None:
        self.responses = list(self.by_id.values())
        super().close()


class _Entry(NamedTuple):
    turns: list[Json]  # a reply is followed by its calls' results
    log: LogFields
    line: int


class _Session:
    def __init__(self, entries: Entries, responses: dict[str, Response]) -> None:
        self._entries, self._responses = entries, responses
        self.contexts: list[dict[str, _Entry]] = [{}]
        self._repeats = 0

    def add(self, raw: Json) -> None:
        entries, id = self._entries, identifier(raw, "id") or required(raw, "id", str)
        if (kind := required(raw, "type", str)) not in _TYPES:
            entries.warn("type", f"messages of the type {kind[:40]!r} are not known, and were left out")
        log = LogFields(id, entries.timestamp(raw, "timestamp"), optional(raw, "model", str))
        self.contexts[-1][id] = _Entry(list(_turns(raw)), log, entries.line)

    def rewind(self, id: str) -> None:
        """To before this message, or to the start if it is not there."""
        live = list(self.contexts[-1].items())
        self._begin(dict(live[: next((at for at, (held, _) in enumerate(live) if held == id), 0)]))

    def replace_all(self, messages: list[Json]) -> None:
        before = self.contexts[-1]
        if [identifier(raw, "id") for raw in messages[: len(before)]] != list(before):
            self._begin({})
        for raw in messages:
            self.add(raw)

    def _begin(self, context: dict[str, _Entry]) -> None:
        self._repeats += len(context)
        limit_repeats(self._repeats)
        self.contexts.append(context)

    def messages(self, context: dict[str, _Entry]) -> Iterator[Message]:
        turns, sources, answered = [], [], set[str]()
        for entry in context.values():
            for turn in entry.turns:  # newer versions log a result beside its call, and again as the user's turn
                parts = [part for part in turn["parts"] if _result_id(part) not in answered]
                answered = answered | set(filter(None, map(_result_id, parts))) if turn["role"] == "user" else set()
                if parts or (turn["role"] == "model" and entry.log.id in self._responses):
                    turns.append({**turn, "parts": parts})
                    sources.append(entry)
        source_of = {id(turn): entry for turn, entry in zip(turns, sources, strict=True)}
        for message in gemini.read(Entries(turns), {}):
            entry = source_of[id(message.raw.turn)]
            yield replace(message, log=entry.log, line=entry.line)


def _result_id(part: Any) -> str | None:
    answer = first(part, "functionResponse")
    return identifier(answer, "id") if isinstance(answer, dict) else None


def _parts(content: Any) -> list[Any]:
    parts = ({"text": part} if isinstance(part, str) else part for part in listed(content))
    return [part for part in parts if part != {"text": ""}]


def _turns(raw: Json) -> Iterator[Json]:
    """Notices to the user were never sent, and nor were the summaries of thoughts."""
    parts, calls = _parts(raw.get("content")), children(raw, "toolCalls")
    if raw.get("type") == "user":
        yield {"role": "user", "parts": parts}
    elif raw.get("type") == "gemini":
        if calls and not any(first(part, "functionCall") for part in parts):
            made = [
                {"functionCall": {key: call[key] for key in ("id", "name", "args") if key in call}} for call in calls
            ]
            parts += [{**made[0], "thoughtSignature": _NO_SIGNATURE}, *made[1:]]
        yield {"role": "model", "parts": parts}
        yield {"role": "user", "parts": [part for call in calls for part in _parts(call.get("result"))]}


def is_event(value: Json) -> bool:
    return "sessionId" in value and "projectHash" in value


def convert(entries: Entries, record: Json) -> Converted:
    ledger = _Ledger(entries.path)
    ledger.read(Entries([record], path=entries.path, first_line=entries.first_line) if record else entries)
    session = _Session(entries, ledger.by_id)
    for event in entries:
        update = child(event, "$set") or event
        if "$rewindTo" in event:
            session.rewind(required(event, "$rewindTo", str))
        elif "messages" in update:
            session.replace_all(children(update, "messages"))
        elif "id" in event:
            session.add(event)
    contexts = [list(session.messages(context)) for context in session.contexts]
    return ledger.converted(without_empty(_billed(contexts, ledger.by_id)))


def _billed(contexts: list[list[Message]], responses: dict[str, Response]) -> list[list[Message]]:
    """Each reply is billed in the first context that holds it. Where usage is logged, one without any cost nothing."""
    seen: set[str] = set()

    def billed(message: Message) -> Message:
        id = message.log.id or ""
        if message.role != "assistant":
            return message.with_log(id=None) if message.role == "tool" else message
        if id in seen or (responses and id not in responses):
            return repeated(message)
        seen.add(id)
        return replace(message, log=responses[id].log_fields(id)) if responses else message

    return [list(map(billed, context)) for context in contexts]


def key_in(record: Json) -> str | None:
    return "messages" if is_event(record) and "messages" in record else None


_FOLDER = Folder("~/.gemini/tmp", {"GEMINI_CLI_HOME": ".gemini/tmp"}, ("*/chats/**/*.jsonl", "*/chats/**/*.json"))
FORMAT = Application("gemini-cli", gemini.FORMAT, convert, is_event, key_in, folder=_FOLDER, ledger=_Ledger)
