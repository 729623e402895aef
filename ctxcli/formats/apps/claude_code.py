"""Claude Code's session files: one event per line, with a response split over several of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.formats.apis import anthropic
from ctxcli.formats.apps.history import BilledIds, billed_once
from ctxcli.formats.content import as_parts, text_part
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child, identifier, json_text, optional, required
from ctxcli.formats.format import Application

_TITLE_KEYS = ("customTitle", "aiTitle", "summary")  # the user's own comes first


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
        self._responses: dict[str, _Turn] = {}
        self._preserved: _Preserved | None = None

    def add(self, event: Json, entries: Entries) -> None:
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
            turn = self._turn(event, message, role, is_prompt, entries)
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

    def _turn(self, event: Json, message: Json, role: str, is_prompt: bool, entries: Entries) -> _Turn:
        id, usage = identifier(message, "id"), entries.usage(message, "usage")
        if role == "assistant" and id in self._responses:
            turn = self._responses[id]
            if usage and (not turn.log.usage or usage.output_tokens >= turn.log.usage.output_tokens):
                turn.log = replace(turn.log, usage=usage)
            return turn
        model, uuid = optional(message, "model", str), identifier(event, "uuid")
        local = model == "<synthetic>"  # written by the program, with no request
        log = LogFields(
            id=id or uuid,
            timestamp=entries.timestamp(event, "timestamp"),
            model=None if local else model,
            usage=usage,
            type="summary" if event.get("isCompactSummary") else None,
            billed=not local,
        )
        turn = _Turn(role, entries.line, log, uuid, is_prompt)
        self._current.turns.append(turn)
        if id and role == "assistant":
            self._responses[id] = turn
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


def billed_ids(events: Iterable[Json]) -> BilledIds:
    """A response that a progress event only quotes is not among them."""
    messages = (event.get("message") for event in events if event.get("type") == "assistant")
    return BilledIds({id for message in messages if isinstance(message, dict) and (id := identifier(message, "id"))})


def convert(entries: Entries, record: Json) -> Converted:
    main, side, session, agent = _Thread(), _Thread(), None, None
    folder, titles = None, dict[str, str]()
    for event in entries:
        folder = folder or optional(event, "cwd", str)  # where it began, as the agent may change folder
        titles |= {key: title for key in _TITLE_KEYS if (title := identifier(event, key))}
        (side if event.get("isSidechain") else main).add(event, entries)
        session, agent = identifier(event, "sessionId") or session, identifier(event, "agentId") or agent
    aside, own = billed_once(side.branches()), billed_once(main.branches())
    # A subagent's file carries its parent's session id.
    id = session if any(own) else agent and f"agent-{agent}"
    return Converted([*aside, *own], id=id, project=folder, title=identifier(titles, *_TITLE_KEYS))


FORMAT = Application("claude-code", anthropic.FORMAT, convert, is_event=is_event)
