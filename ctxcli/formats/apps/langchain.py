"""LangChain's messages: from `messages_to_dict` or `dumpd`, or with each message's fields beside its `type`."""

from dataclasses import replace
from typing import Any

from ctxcli.core.transcript import Json, Message
from ctxcli.formats.apis import chat
from ctxcli.formats.as_chat import logged, to_chat
from ctxcli.formats.content import as_parts
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child, children, first, identifier, listed, optional, required, role_of
from ctxcli.formats.format import Application

_KINDS = ("human", "ai", "system", "tool", "function", "chat", "remove")


def kind_of(value: Json) -> str | None:
    """The kind of LangChain message that this is, if it is one. A chunk has the kind of its message."""
    is_dumped = value.get("type") == "constructor" and isinstance(value.get("id"), list) and value["id"]
    name = value["id"][-1] if is_dumped else value.get("type")
    kind = str(name).removesuffix("Chunk").removesuffix("Message").lower()
    return kind if kind in _KINDS else None


def is_message(value: Json) -> bool:
    has_fields = any(key in value for key in ("data", "content", "kwargs"))
    is_event = any(key in value for key in ("subtype", "parentUuid", "isSidechain"))  # Claude Code has `system` too
    if not has_fields or "type" not in value or is_event:
        return False
    return kind_of(value) == "chat" if "role" in value else kind_of(value) is not None


def convert(entries: Entries, record: Json) -> Converted:
    messages: list[Message] = []
    model, streamed = optional(record, "model", str), None
    for position, raw in enumerate(entries):
        data = child(raw, "data") or child(raw, "kwargs") or raw
        kind = kind_of(raw) or required(raw, "type", str)
        if kind == "remove":  # LangGraph's instruction to delete a message
            id = identifier(data, "id")
            messages = [message for message in messages if id not in (message.log.id, "__remove_all__")]
            streamed = None
            continue
        is_chunk = kind == "ai" and "Chunk" in str((raw.get("type"), data.get("type"), listed(raw.get("id"))[-1:]))
        if is_chunk and streamed and streamed.get("id") == data.get("id"):
            data = _added(streamed, data)
            messages.pop()
        streamed = data if is_chunk else None
        messages += _read(kind, data, position, entries)
        model = messages[-1].log.model or model
    return Converted([messages], model)


def _read(kind: str, data: Json, position: int, entries: Entries) -> list[Message]:
    extra, reply = child(data, "additional_kwargs"), child(data, "response_metadata")
    log = replace(
        entries.log_fields({**extra, **data}),
        model=optional(reply, "model_name", str) or optional(reply, "model", str),
        usage=entries.usage(data, "usage_metadata") or entries.usage(reply, "token_usage", "usage"),
    )
    role = role_of(data if kind == "chat" else {"role": extra.get("__openai_role__") or kind})
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else part for part in as_parts(data.get("content"))
    ]
    calls = children(data, "tool_calls") + children(data, "invalid_tool_calls")
    message = {
        "content": content,
        "tool_calls": calls or children(data, "tool_call_chunks") or children(extra, "tool_calls"),
        "tool_call_id": required(data, "tool_call_id", str) if kind == "tool" else None,
        "reasoning_content": first(extra, "reasoning_content", "reasoning"),
    }
    *results, wire = to_chat(message, role, position)
    if kind == "function":
        wire = {"role": "function", "name": required(data, "name", str), "content": wire["content"]}
    elif role != "tool" and "tool_calls" not in wire:
        passed = {"name": data.get("name"), "function_call": extra.get("function_call")}
        wire |= {key: value for key, value in passed.items() if value}
    last = replace(logged(wire, entries, log), flagged_error=data.get("status") == "error")
    return [*(logged(result, entries, replace(log, id=None)) for result in results), last]


def _added(before: Json, chunk: Json) -> Json:
    """Two chunks of a streamed reply as one. Each chunk's own `tool_calls` are only a guess from its fragment."""
    return {**_sum(before, chunk, ""), "tool_calls": None, "invalid_tool_calls": None}


def _sum(left: Any, right: Any, key: str) -> Any:
    if not left or not right:
        return left or right
    if isinstance(left, dict) and isinstance(right, dict):
        return {name: _sum(left.get(name), right.get(name), name) for name in left | right}
    if isinstance(left, list) and isinstance(right, list):
        merged = list(left)
        for item in right:  # a block is continued by those with its index
            index = first(item, "index")
            at = next((n for n, held in enumerate(merged) if index is not None and first(held, "index") == index), None)
            if at is None:
                merged.append(item)
            else:
                merged[at] = _sum(merged[at], item, "")
        return merged
    is_text = key in ("content", "text", "args", "arguments", "reasoning", "reasoning_content", "thinking")
    adds_up = (is_text and type(left) is type(right) is str) or (key != "index" and type(left) is type(right) is int)
    return left + right if adds_up else left


FORMAT = Application("langchain", chat.FORMAT, convert, is_entry=is_message)
