"""Builds chat messages that the API accepts, out of what an application's log or a trace holds.

A trace keeps its framework's JSON without saying whose it is, so each part is looked up in the tables of all APIs.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.formats.apis import ai_sdk, anthropic, bedrock, chat, gemini, responses
from ctxcli.formats.content import PartKind, part_table
from ctxcli.formats.entries import Entries
from ctxcli.formats.fields import Malformed, arguments_text, decoded, first, identifier, json_text, listed, role_of

_OTHER_PARTS = part_table(  # chat's own, LangChain's and OpenTelemetry's
    {
        "text": "text-plain refusal summary_text",
        "media": "image_url audio video blob uri",
        "call": "function tool_call invalid_tool_call",
        "result": "tool_call_response",
    }
)
_BY_TYPE = _OTHER_PARTS | ai_sdk.PARTS | anthropic.PARTS | responses.PARTS
_BY_KEY = gemini.PARTS | {gemini.plain_name(key): kind for key, kind in bedrock.PARTS.items()}  # these have no type
_CALL_IDS = ("call_id", "toolCallId", "tool_call_id", "tool_use_id", "toolUseId", "id")


def function_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "tool"


def call_message(content: Any, calls: Iterable[tuple[str, str, str]]) -> Json:
    """`calls` are ids, names and arguments."""
    listed = [
        {"id": id, "type": "function", "function": {"name": function_name(name), "arguments": _as_object(arguments)}}
        for id, name, arguments in calls
    ]
    return {"role": "assistant", "content": content or None, "tool_calls": listed}


def _as_object(arguments: str) -> str:
    return arguments if isinstance(decoded(arguments), dict) else json_text({"input": arguments})


def result_message(call_id: str, content: Any) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def logged(wire: Json, entries: Entries, log: LogFields) -> Message:
    return replace(chat.read_message(wire, entries), log=log)


def chat_messages(messages: Iterable[Any], role: str = "user") -> list[Json]:
    """Chat messages in which each result names its call. `role` is for text and parts that stand alone."""
    converted: list[Json] = []
    waiting: list[Json] = []
    for position, raw in enumerate(messages):
        message = raw if is_message(raw) else {"role": _role_of_part(raw, role), "content": [raw]}
        for wire in to_chat(message, _role(message, role, bool(waiting)), position):
            before = converted[-1] if converted else {}
            if wire["role"] == "tool":
                _answer(wire, waiting)
            elif wire["role"] == before.get("role") == "assistant" and (message is not raw or not before["content"]):
                wire = merged_replies([converted.pop(), wire])  # the items of one response
            if wire["role"] != "tool":
                waiting = list(wire.get("tool_calls", ()))
            converted.append(wire)
    return converted


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "parts" in value or value.get("type") in ("human", "ai"))


def is_part(value: Any) -> bool:
    return isinstance(value, dict) and _kind(value) in ("text", "call", "result", "reasoning")


def _role_of_part(part: Any, default: str) -> str:
    return "assistant" if _kind(part) in ("call", "reasoning") else default


def _role(message: Json, default: str, after_calls: bool) -> str:
    """LangChain's tracers put a tool's name where the role should be."""
    try:
        return role_of({"role": first(message, "role", "type") or default})
    except Malformed:
        return "tool" if after_calls else default


def _answer(result: Json, waiting: list[Json]) -> None:
    """Tracers drop ids, or give a call its item's id. Such a result answers the oldest open call."""
    call = next((call for call in waiting if call["id"] == result["tool_call_id"]), waiting[0] if waiting else None)
    if call:
        waiting.remove(call)
        call["id"] = result["tool_call_id"] = result["tool_call_id"] or call["id"]


def merged_replies(replies: list[Json]) -> Json:
    """One assistant message from the pieces of one response."""
    parts = [part for reply in replies for part in listed(reply["content"] or None)]
    calls = [call for reply in replies for call in reply.get("tool_calls", ())]
    merged: Json = {"role": "assistant", "content": _content(parts, "assistant")}
    if calls:
        merged |= {"content": merged["content"] or None, "tool_calls": calls}
    thought = "\n".join(reply["reasoning_content"] for reply in replies if "reasoning_content" in reply)
    return merged | ({"reasoning_content": thought} if thought else {})


def to_chat(message: Json, role: str, position: int) -> list[Json]:
    """The results that a message holds, then the rest of it. `position` makes the ids of calls that have none."""
    content = first(message, "content", "parts", "contents")
    if role == "tool" and "result" not in map(_kind, listed(content)):
        return [result_message(identifier(message, *_CALL_IDS[:-1]) or "", _result_content(content))]
    results, said, calls, thoughts = [], [], [], [first(message, "reasoning_content")]
    for raw in listed(content):
        kind, part = _sorted(raw)
        if kind == "result":
            output = first(part, "response", "result", "output", "content")
            results.append(result_message(identifier(part, *_CALL_IDS) or "", _result_content(output)))
        elif kind == "call" and role == "assistant":
            calls.append(part)
        elif kind == "reasoning":
            thoughts += listed(first(part, "reasoning", "thinking", "text", "content", "summary", "reasoningText"))
        else:
            said.append(raw)
    beside = [call for call in listed(decoded(first(message, "tool_calls", "toolCalls"))) if isinstance(call, dict)]
    role = "user" if role == "tool" else role
    wire: Json = {"role": role, "content": _content(said, role)}
    if role == "assistant":
        if calls := beside or calls or listed(first(message, "function_call")):
            wire = call_message(wire["content"], (_call(call, f"call_{position}_{n}") for n, call in enumerate(calls)))
        texts = (first(thought, "text") or thought for thought in thoughts)
        if thought := "\n".join(text for text in texts if isinstance(text, str)):
            wire["reasoning_content"] = thought
    return [*results, wire] if said or calls or not results else results


def _sorted(part: Any) -> tuple[PartKind, Json]:
    """What a part is, and its fields."""
    if not isinstance(part, dict):
        return "text", {"text": part if isinstance(part, str) else json_text(part)}
    if part.get("type") is not None:
        return _BY_TYPE.get(str(part["type"]), "other"), part
    for key, held in part.items():
        kind = _BY_KEY.get(gemini.plain_name(key))
        if isinstance(held, dict) and kind in ("call", "result", "reasoning", "media"):
            return kind, {**held, "type": key}
    if "toolName" in part:
        return "call", part
    if isinstance(part.get("text"), str):
        return "reasoning" if part.get("thought") else "text", part
    return "other", part


def _kind(part: Any) -> PartKind:
    return _sorted(part)[0]


def _call(call: Any, fallback_id: str) -> tuple[str, str, str]:
    call = call if isinstance(call, dict) else {}
    body = first(call, "function", "custom") or call
    name = identifier(body, "name", "toolName") if isinstance(body, dict) else None
    return (
        identifier(call, *_CALL_IDS) or fallback_id,
        name or "",
        arguments_text(first(body, "arguments", "args", "input")),
    )


def _result_content(output: Any) -> Any:
    if isinstance(output, dict) and output.keys() == {"type", "value"}:  # the AI SDK's wrapper
        output = output["value"]
    parts = output if isinstance(output, list) else []
    if parts and all(isinstance(part, dict) and _kind(part) in ("text", "media") for part in parts):
        return _content(output, "tool")
    return output if isinstance(output, str) else "" if output is None else json_text(output)


def _content(parts: list[Any], role: str) -> Any:
    """A lone text as a string, which is how it is most often sent, and anything else as parts."""
    converted = [part for raw in parts if (part := _part(raw, role)).get("text") != ""]
    if len(converted) == 1 and "text" in converted[0]:
        return converted[0]["text"]
    return converted or ""


def _part(raw: Any, role: str) -> Json:
    """What chat has no part for stays as text, so that it is counted and nothing is lost."""
    kind, part = _sorted(raw)
    name, source = part.get("type"), part.get("source")
    if name == "non_standard" and isinstance(part.get("value"), dict):  # LangChain's wrapper
        return _part(part["value"], role)
    text = first(part, "text", "content", "refusal")
    if kind == "media" and (first(source, "type") == "text" or first(source, "text")):  # a document given as text
        kind, text = "text", first(source, "text", "data")
    if (kind == "text" and (text or name != "text-plain")) or part.get("source_type") == "text":
        return {"type": "text", "text": text if isinstance(text, str) else "" if text is None else json_text(text)}
    if name == "input_audio" or isinstance(part.get("file"), dict):
        return {key: part[key] for key in ("type", "input_audio", "file") if key in part}
    if kind == "media" or name == "text-plain":
        return _media(part, role)
    return {"type": "text", "text": json_text(part)}


def _media(part: Json, role: str) -> Json:
    inner = first(part, "source", "image_url", "image")
    source = part | inner if isinstance(inner, dict) else part
    mime = str(first(source, "mime_type", "mimeType", "media_type", "mediaType") or "")
    held = first(
        source, "url", "uri", "fileUri", "file_uri", "file_url", "base64", "data", "bytes", "file_data", "content"
    )
    held = first(held, "url") or held or first(source, "image_url", "image")
    held = held if isinstance(held, str) else ""
    kind = str(first(part, "modality") or mime.partition("/")[0] or part["type"]).lower()
    kind = next((known for known in ("image", "audio", "video") if known in kind), "file")
    is_link = ":" in held[:12]
    url = held if is_link else f"data:{mime or 'image/png'};base64,{held}"
    file_id = identifier(source, "file_id", *["id"] * (source.get("source_type") == "id"))
    if role in ("user", "tool"):
        if held and kind == "image":
            detail = {"detail": source["detail"]} if source.get("detail") else {}
            return {"type": "image_url", "image_url": {"url": url, **detail}}
        if held and kind == "audio" and not is_link:
            return {"type": "input_audio", "input_audio": {"data": held, "format": "wav" if "wav" in mime else "mp3"}}
        if held and kind == "file" and url.startswith("data:") and (mime or is_link):
            name = identifier(source, "filename") or first(source.get("extras"), "filename") or "file"
            return {"type": "file", "file": {"filename": name, "file_data": url}}
        if file_id:
            return {"type": "file", "file": {"file_id": file_id}}
    return {"type": "text", "text": f"[{kind}: {held}]" if held.startswith("http") else f"[{kind}]"}


def chat_tools(definitions: Any) -> list[Json]:
    """Function tools from any API's definitions. Hosted tools, which have no name, are left out."""
    tools: list[Json] = []
    for definition in map(decoded, listed(decoded(definitions))):
        if declared := first(definition, "functionDeclarations", "function_declarations"):
            tools += chat_tools(declared)
        body = first(definition, "function", "toolSpec") or definition
        if isinstance(name := first(body, "name"), str):
            schema = decoded(first(body, "parameters", "inputSchema", "input_schema", "parameters_json_schema"))
            function = {"name": function_name(name), "description": first(body, "description")}
            function["parameters"] = first(schema, "json") or schema
            tools.append({"type": "function", "function": {key: held for key, held in function.items() if held}})
    return tools
