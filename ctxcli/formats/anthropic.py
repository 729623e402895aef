"""Anthropic Messages."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ctxcli.formats.content import Content, as_parts, fresh, patched
from ctxcli.formats.entries import Entries
from ctxcli.formats.fields import Malformed, arguments_text, required, role_of, without
from ctxcli.formats.style import Style
from ctxcli.formats.turns import Share, content_of, logged_turn, parts_of, read_system, regrouped, turn_of
from ctxcli.transcript import Call, Json, LogFields, Message

_MESSAGE_KEYS = frozenset({"role", "content"})
_VERSION = re.compile(r"claude-(?:[a-z]{1,12}-)?(\d{1,2})(?:[-.](\d)(?!\d))?")


def version_of(model: str | None) -> tuple[int, int] | None:
    found = _VERSION.search((model or "").lower())
    return (int(found[1]), int(found[2] or 0)) if found else None


def read(entries: Entries, body: Json) -> list[Message]:
    messages = read_system(body.get("system"), "'system'", entries.line)
    for turn in entries:
        messages += read_turn(turn, entries.line, entries.log_fields(turn))
    return messages


def read_turn(turn: Json, line: int, log: LogFields) -> list[Message]:
    role = role_of(turn)
    if role == "tool":
        raise Malformed("Anthropic has no 'tool' role: a result is a tool_result block in a user message")
    messages, rest, content = [], [], Content()
    for block in as_parts(turn.get("content")):
        kind = block.get("type") if isinstance(block, dict) else None
        if kind == "tool_result" and role == "user":
            result, call_id = Content().add(block.get("content")), required(block, "tool_use_id", str)
            messages.append(result.message("tool", Share(turn, block), line, log, call_id))
            log = replace(log, id=None) if log.id else log
            continue
        rest.append(block)
        if kind == "tool_use" and role == "assistant":
            call = Call(required(block, "id", str), required(block, "name", str), arguments_text(block.get("input")))
            content.calls.append(call)
        else:
            content.add_part(block)
    if rest or not messages:
        messages.append(content.message(role, Share(turn, rest if messages else turn.get("content")), line, log))
    return messages


def system_may_stand(messages: Sequence[Message], index: int, model: str | None) -> bool:
    """Whether the API takes a system-role message here: on a recent model, after a user turn and before a reply."""
    if (version_of(model) or (4, 8)) < (4, 8) or index == 0 or messages[index - 1].role not in ("user", "tool"):
        return False
    return index + 1 == len(messages) or messages[index + 1].role == "assistant"


def write(messages: Sequence[Message], body: Json, style: Style) -> Json:
    prompt, inline = [], []
    for index, message in enumerate(messages):
        stays = style.bare or not message.is_system
        if stays or (turn_of(message) is not None and system_may_stand(messages, index, style.model)):
            inline.append(message)
        else:
            prompt.append(message)
    written: Json = {}
    if len(prompt) == 1:
        written["system"] = _content(prompt[0])
    elif prompt:
        written["system"] = [block for message in prompt for block in parts_of(message, "text")]
    elif body.get("system"):
        written["system"] = None
    return {**written, style.key: [_turn(group, style) for group in regrouped(inline)]}


def _turn(group: list[Message], style: Style) -> Json:
    wire, first = style.cleaned(logged_turn(group), _MESSAGE_KEYS), group[0]
    if first.role != "tool":
        return {**wire, "role": "system" if first.is_system else first.role, "content": _content(first)}
    blocks = [[_result(message)] if message.role == "tool" else parts_of(message, "text") for message in group]
    return {**wire, "role": "user", "content": [block for some in blocks for block in some]}


def _content(message: Message) -> Any:
    return fresh(message) if message.raw is None else content_of(message, "text")


def _result(message: Message) -> Json:
    if message.raw is None:
        return {"type": "tool_result", "tool_use_id": message.call_id, "content": fresh(message)}
    block: Json = message.raw.content
    if message.original is None:
        return block
    content = patched(block.get("content"), message)
    if content == []:
        return {**block, "content": ""} if block.get("content") == "" else without(block, "content")
    return {**block, "content": content}
