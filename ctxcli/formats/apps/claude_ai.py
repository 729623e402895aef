"""Claude.ai's export, where one assistant entry holds a whole loop of calls and results."""

from collections.abc import Iterator
from dataclasses import replace

from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.formats.apis import chat
from ctxcli.formats.apps.history import billed_once, branches
from ctxcli.formats.as_chat import call_message, logged, result_message
from ctxcli.formats.content import as_parts
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import arguments_text, child, children, identifier, json_text, optional, role_of
from ctxcli.formats.format import Application


def convert(entries: Entries, record: Json) -> Converted:
    parents: dict[str, str | None] = {}
    messages: dict[str, list[Message]] = {}
    previous = None
    for position, raw in enumerate(entries):
        log = LogFields(id=identifier(raw, "uuid"), timestamp=entries.timestamp(raw, "created_at"))
        id = log.id if log.id and log.id not in parents else f"#{position}"
        parents[id] = identifier(raw, "parent_message_uuid") or previous  # older exports are a flat list
        messages[id] = [
            logged(wire, entries, replace(log, id=None) if index else log)
            for index, wire in enumerate(_wires(raw, position))
        ]
        previous = id
    current = identifier(record, "current_leaf_message_uuid")
    paths = branches(parents, current if current in parents else None)
    contexts = billed_once([message for id in path for message in messages[id]] for path in paths)
    user = identifier(child(record, "account"), "uuid")
    return Converted(contexts, optional(record, "model", str), user=user, title=identifier(record, "name"))


def _wires(raw: Json, position: int) -> Iterator[Json]:
    role, blocks = role_of(raw, "sender"), children(raw, "content")
    texts = [optional(attached, "extracted_content", str) or "" for attached in children(raw, "attachments")]
    if not blocks:  # `text` only repeats the blocks where there are any
        texts.append(optional(raw, "text", str) or "")
    waiting = None
    for index, block in enumerate(blocks):
        if block.get("type") == "tool_use":
            waiting = f"call_{position}_{index}"
            call = (waiting, optional(block, "name", str) or "", arguments_text(block.get("input")))
            yield call_message(_joined(texts), [call])
            texts = []
        elif block.get("type") == "tool_result" and waiting:
            yield result_message(waiting, _joined([_result_text(part) for part in as_parts(block.get("content"))]))
            waiting = None
        elif block.get("type") != "thinking":
            texts.append(optional(block, "text", str) or "")
    if text := _joined(texts):
        yield {"role": role, "content": text}


def _result_text(part: object) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else json_text(part)


def _joined(texts: list[str]) -> str:
    return "\n\n".join(text for text in texts if text.strip())


def key_in(record: Json) -> str | None:
    return "chat_messages" if "chat_messages" in record else None


FORMAT = Application("claude-ai", chat.FORMAT, convert, key_in=key_in)
