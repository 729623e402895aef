"""Turns messages of any framework's shape into chat messages.

A trace keeps its framework's JSON without saying whose it is, so each part is recognised on its own.
"""

from collections.abc import Iterable
from typing import Any

from ctxcli.core.transcript import Json
from ctxcli.formats.apps.as_chat import call_message, function_name, result_message
from ctxcli.formats.fields import Malformed, arguments_text, decoded, first, identifier, json_text, listed, role_of

_TEXTS = ("text", "input_text", "output_text", "text-plain", "refusal", "summary_text")
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call", "invalid_tool_call", "function")
_RESULTS = ("tool_call_response", "tool-result", "tool_result", "function_call_output", "custom_tool_call_output")
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")
_MEDIA = ("image", "input_image", "image_url", "audio", "video", "file", "input_file", "document", "blob", "uri")
_CALL_IDS = ("call_id", "toolCallId", "tool_call_id", "tool_use_id", "toolUseId", "id")
_ARGUMENTS = ("arguments", "args", "input")
# Gemini and Bedrock name a part by its only key.
_KEYED = {
    **dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_call"),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), "tool_result"),
    **dict.fromkeys(("inlineData", "inline_data"), "blob"),
    **dict.fromkeys(("fileData", "file_data"), "uri"),
    "reasoningContent": "reasoning",
}


def chat_messages(messages: Iterable[Any], role: str = "user") -> list[Json]:
    """Chat messages in which each result names its call. `role` is for text and parts that stand alone."""
    chat: list[Json] = []
    waiting: list[Json] = []
    for position, raw in enumerate(messages):
        message = raw if is_message(raw) else {"role": _role_of_part(raw, role), "content": [raw]}
        for wire in to_chat(message, _role(message, role, bool(waiting)), position):
            before = chat[-1] if chat else {}
            if wire["role"] == "tool":
                _answer(wire, waiting)
            elif wire["role"] == before.get("role") == "assistant" and (message is not raw or not before["content"]):
                wire = merged_replies([chat.pop(), wire])  # the items of one response
            if wire["role"] != "tool":
                waiting = list(wire.get("tool_calls", ()))
            chat.append(wire)
    return chat


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "parts" in value or value.get("type") in ("human", "ai"))


def is_part(value: Any) -> bool:
    return isinstance(value, dict) and _typed(value).get("type") in (*_TEXTS, *_CALLS, *_RESULTS, *_THOUGHTS)


def _role_of_part(part: Any, default: str) -> str:
    return "assistant" if _typed(part).get("type") in (*_CALLS, *_THOUGHTS) else default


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
    if role == "tool" and not any(_typed(part).get("type") in _RESULTS for part in listed(content)):
        return [result_message(identifier(message, *_CALL_IDS[:-1]) or "", _result_content(content))]
    results, said, calls, thoughts = [], [], [], [first(message, "reasoning_content")]
    for raw in listed(content):
        kind = (part := _typed(raw)).get("type")
        if kind in _RESULTS:
            output = first(part, "response", "result", "output", "content")
            results.append(result_message(identifier(part, *_CALL_IDS) or "", _result_content(output)))
        elif kind in _CALLS and role == "assistant":
            calls.append(part)
        elif kind in _THOUGHTS:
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


def _typed(part: Any) -> Json:
    """The part as an object with a `type`."""
    if not isinstance(part, dict):
        return {"type": "text", "text": part if isinstance(part, str) else json_text(part)}
    if part.get("type") is not None:
        return part
    for key, kind in _KEYED.items():
        if isinstance(part.get(key), dict):
            return {**part[key], "type": kind}
    if "toolName" in part:
        return {**part, "type": "tool-call"}
    if isinstance(part.get("text"), str):
        return {**part, "type": "reasoning" if part.get("thought") else "text"}
    return part


def _call(call: Any, fallback_id: str) -> tuple[str, str, str]:
    call = call if isinstance(call, dict) else {}
    body = first(call, "function", "custom") or call
    name = identifier(body, "name", "toolName") if isinstance(body, dict) else None
    return identifier(call, *_CALL_IDS) or fallback_id, name or "", arguments_text(first(body, *_ARGUMENTS))


def _result_content(output: Any) -> Any:
    if isinstance(output, dict) and output.keys() == {"type", "value"}:  # the AI SDK's wrapper
        output = output["value"]
    parts = output if isinstance(output, list) else []
    if parts and all(isinstance(part, dict) and _typed(part).get("type") in _TEXTS + _MEDIA for part in parts):
        return _content(output, "tool")
    return output if isinstance(output, str) else "" if output is None else json_text(output)


def _content(parts: list[Any], role: str) -> Any:
    """A lone text as a string, which is how it is most often sent, and anything else as parts."""
    converted = [part for raw in parts if (part := _part(_typed(raw), role)).get("text") != ""]
    if len(converted) == 1 and "text" in converted[0]:
        return converted[0]["text"]
    return converted or ""


def _part(part: Json, role: str) -> Json:
    """What chat has no part for stays as text, so that it is counted and nothing is lost."""
    kind = part.get("type")
    if kind == "non_standard" and isinstance(part.get("value"), dict):
        return _part(_typed(part["value"]), role)
    text = first(part, "text", "content", "refusal")
    if (kind in _TEXTS and (text or kind != "text-plain")) or part.get("source_type") == "text":
        return {"type": "text", "text": text if isinstance(text, str) else "" if text is None else json_text(text)}
    if kind == "input_audio" or isinstance(part.get("file"), dict):
        return {key: part[key] for key in ("type", "input_audio", "file") if key in part}
    if kind in (*_MEDIA, "text-plain"):
        return _media(part, role)
    return {"type": "text", "text": json_text(part)}


def _media(part: Json, role: str) -> Json:
    inner = first(part, "source", "image_url", "image")
    source = part | inner if isinstance(inner, dict) else part
    mime = str(first(source, "mime_type", "mimeType", "media_type", "mediaType") or "")
    held = first(source, "url", "uri", "fileUri", "file_uri", "file_url", "base64", "data", "file_data", "content")
    held = first(held, "url") or held or first(source, "image_url", "image")
    held = held if isinstance(held, str) else ""
    kind = str(first(part, "modality") or mime.partition("/")[0] or part["type"])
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
