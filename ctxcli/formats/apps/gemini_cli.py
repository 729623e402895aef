"""Gemini CLI's sessions: one JSON document, or lines that add, replace and rewind messages."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.core.usage import Usage
from ctxcli.formats.apis import gemini
from ctxcli.formats.apps.history import BilledIds, limit_repeats, repeated, without_empty
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child, children, first, identifier, listed, optional, required
from ctxcli.formats.format import Application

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


class _Entry(NamedTuple):
    turns: list[Json]  # a reply is followed by its calls' results
    log: LogFields
    line: int


class _Session:
    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self.contexts: list[dict[str, _Entry]] = [{}]
        self.usages: dict[str, Usage] = {}
        self._repeats = 0

    def add(self, raw: Json) -> None:
        entries, id = self._entries, identifier(raw, "id") or required(raw, "id", str)
        if (kind := required(raw, "type", str)) not in _TYPES:
            entries.warn("type", f"messages of the type {kind[:40]!r} are not known, and were left out")
        tokens = child(raw, "tokens")
        if usage := entries.usage({"": {name: tokens.get(key) for key, name in _USAGE_NAMES.items()}}, ""):
            self.usages[id] = usage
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
                if parts or (turn["role"] == "model" and entry.log.id in self.usages):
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


def billed_ids(events: Iterable[Json]) -> BilledIds:
    """Resuming a session of the older kind copies it into a new file."""
    found, sessions = set[str](), list[str]()
    for event in events:
        sessions += filter(None, [identifier(event, "sessionId")])
        for raw in listed(first(first(event, "$set") or event, "messages") or event):
            if first(raw, "type") == "gemini" and (id := identifier(raw, "id")):
                found.add(id)
    return BilledIds(found, tuple(sessions))


def convert(entries: Entries, record: Json) -> Converted:
    session, header = _Session(entries), record
    for event in entries:
        update = child(event, "$set") or event
        header = event if is_event(event) else header
        if "$rewindTo" in event:
            session.rewind(required(event, "$rewindTo", str))
        elif "messages" in update:
            session.replace_all(children(update, "messages"))
        elif "id" in event:
            session.add(event)
    contexts = without_empty(_billed([list(session.messages(context)) for context in session.contexts], session.usages))
    folders = PurePath(entries.path).parts
    named = folders[folders.index("chats", 1) - 1] if "chats" in folders[1:] else None  # newer versions use a name
    return Converted(contexts, id=identifier(header, "sessionId"), project=named or identifier(header, "projectHash"))


def _billed(contexts: list[list[Message]], usages: dict[str, Usage]) -> list[list[Message]]:
    """Each reply is billed in the first context that holds it. Where usage is logged, one without any cost nothing."""
    seen: set[str] = set()

    def billed(message: Message) -> Message:
        id = message.log.id or ""
        if message.role != "assistant":
            return message.with_log(id=None) if message.role == "tool" else message
        if id in seen or (usages and id not in usages):
            return repeated(message)
        seen.add(id)
        return message.with_log(usage=usages.get(id))

    return [list(map(billed, context)) for context in contexts]


def key_in(record: Json) -> str | None:
    return "messages" if is_event(record) and "messages" in record else None


FORMAT = Application("gemini-cli", gemini.FORMAT, convert, is_event=is_event, key_in=key_in)
