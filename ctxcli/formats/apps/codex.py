"""Codex CLI's rollout files: Responses items among events, with usage reported apart from the reply it is for."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.formats.apis import responses
from ctxcli.formats.apis.responses import ItemReader, read_instructions, type_of
from ctxcli.formats.apps.history import BilledIds, limit_repeats, repeated, without_empty
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child, children, first, identifier, optional, required
from ctxcli.formats.format import Application

_LOCAL_ITEMS = ("ghost_snapshot", "other")  # kept in the history, but never sent
_LOCAL_FIELDS = ("internal_", "metadata", "end_turn", "success")  # how the names start
_ADDED_BY_CODEX = re.compile(r"\s*(<[a-z_]+[ >]|# AGENTS\.md instructions)")  # in a user's message, but not a prompt
_TOTALS = ("input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens")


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
        self.id: str | None = None
        self.model: str | None = None
        self.folder: str | None = None
        self.has_usage = False
        self._total: Json = {}
        self._typed: set[str | None] = set()
        self._user_messages: list[tuple[_Context, int]] = []  # those not undone, each with its position
        self._repeats = 0

    def add(self, event: Json) -> None:
        entries, context = self._entries, self.contexts[-1]
        kind, payload = _unwrapped(event)
        if kind in ("session_meta", "turn_context"):
            self.folder = self.folder or optional(payload, "cwd", str)
        if kind == "response_item":
            _add(context, payload, LogFields(timestamp=entries.timestamp(event, "timestamp"), model=self.model))
            if payload.get("role") == "user" and type_of(payload) == "message":
                self._user_messages.append((context, len(context.reader.messages) - 1))
        elif kind == "turn_context":
            self.model = optional(payload, "model", str) or self.model
        elif kind == "session_meta" and self.id is None and not context.reader.messages and not context.reader.run:
            self.id = identifier(payload, "id")
            self.prompt = read_instructions(optional(child(payload, "base_instructions"), "text", str), entries.line)
            context.reader.messages += self.prompt
        elif kind == "compacted":
            self._compact(payload)
        elif kind == "event_msg" and payload.get("type") == "user_message":
            self._typed.add(optional(payload, "message", str))
        elif kind == "event_msg" and payload.get("type") == "thread_rolled_back":
            self._undo(optional(payload, "num_turns", int) or 0)
        elif kind == "event_msg" and payload.get("type") == "token_count":
            self._bill(event, child(payload, "info"))

    def _bill(self, event: Json, info: Json) -> None:
        """Some versions report each call twice, and then the running total has not moved."""
        entries = self._entries
        before, self._total = self._total, child(info, "total_token_usage") or self._total
        is_new = self._total != before or "total_token_usage" not in info
        if is_new and (usage := entries.usage(info, "last_token_usage")):
            log = LogFields(bill_id(event), entries.timestamp(event, "timestamp"), self.model, usage)
            self.contexts[-1].bill(log, entries.line)
            self.has_usage = True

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


def bill_id(event: Json) -> str | None:
    """Codex logs no response ids. A fork copies its parent's running totals, so those stand in for them."""
    total = first(first(event.get("payload"), "info"), "total_token_usage")
    return "usage-" + "-".join(str(total.get(name, 0)) for name in _TOTALS) if isinstance(total, dict) else None


def billed_ids(events: Iterable[Json]) -> BilledIds:
    responses, sessions = set(), []
    for event in events:
        if event.get("type") == "session_meta":
            payload = event.get("payload")
            sessions += [first(payload, "id"), first(payload, "forked_from_id")]
        elif id := bill_id(event):
            responses.add(id)
    named = tuple(session for session in sessions if isinstance(session, str))
    return BilledIds(responses if named else set(), named)


def convert(entries: Entries, record: Json) -> Converted:
    rollout = _Rollout(entries)
    for event in entries:
        rollout.add(event)
    found = [(context.messages(rollout.has_usage), context.is_rewound) for context in rollout.contexts]
    contexts = [messages for messages, is_rewound in found if is_rewound or len(messages) > len(rollout.prompt)]
    return Converted(
        without_empty(contexts),
        rollout.model,
        rollout.id or identifier(child(record, "session"), "id"),
        project=rollout.folder,
    )


FORMAT = Application("codex", responses.FORMAT, convert, is_event=is_event, key_in=key_in)
