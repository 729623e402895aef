"""Pydantic AI's message histories. A response is one message, and so is each part of a request."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from ctxcli.core.transcript import Call, Json, LogFields, Media, Message, Reasoning, Role
from ctxcli.formats.apis.responses import Instructions
from ctxcli.formats.content import EMPTY_BUT_VALID, Content, aligned, as_parts
from ctxcli.formats.entries import Entries
from ctxcli.formats.fields import (
    Malformed,
    arguments_text,
    child,
    children,
    field_names,
    identifier,
    json_text,
    optional,
    required,
)
from ctxcli.formats.format import ApiFormat, Match, Sample, Style
from ctxcli.formats.media import media_of
from ctxcli.formats.shared_rules import (
    USUAL_RULES,
)
from ctxcli.formats.turns import Share, in_logged_order, one_turn, turn_of

_ROLES: dict[str, Role] = {
    "system-prompt": "system",
    "user-prompt": "user",
    "retry-prompt": "user",
    "retry-feedback": "user",
}
_MEDIA = field_names("binary image-url audio-url video-url document-url uploaded-file")


def _is_entry(value: Json) -> bool:
    return value.get("kind") in ("request", "response") and "parts" in value


def _recognise(sample: Sample) -> Match:
    parts = sample.first.get("parts")
    has_own_part = isinstance(parts, list) and any(isinstance(part, dict) and "part_kind" in part for part in parts)
    return Match.CERTAIN if has_own_part or _is_entry(sample.first) else Match.NO


def read(entries: Entries, body: Json) -> list[Message]:
    messages: list[Message] = []
    instructions, latest = None, None
    for entry in entries:
        if not _is_entry(entry):
            raise Malformed("a Pydantic AI message has 'parts', and the 'kind' 'request' or 'response'")
        parts = children(entry, "parts")
        moment = next(filter(None, (entries.timestamp(holder, "timestamp") for holder in (entry, *parts))), None)
        # A response has the provider's time, in whole seconds, which must not get it sorted before its request.
        latest = max(moment, latest or moment) if moment else latest
        log = LogFields(timestamp=moment and latest)
        if entry["kind"] == "response":
            messages.append(_read_response(entry, parts, entries, log))
            continue
        instructions = optional(entry, "instructions", str) or instructions
        read_parts = [_read_request_part(part, entry, entries.line, log) for part in parts]
        read_parts.sort(key=lambda message: message.role != "tool")
        messages += one_turn(
            read_parts or [Message("user", opaque=EMPTY_BUT_VALID, line=entries.line, raw=Share(entry, []))]
        )
    if instructions:  # every request repeats them, and only the newest is sent
        messages.insert(
            0, Message("system", (instructions,), line=entries.line, raw=Instructions()).tied(anchored=True)
        )
    return messages


def _read_request_part(part: Json, entry: Json, line: int, log: LogFields) -> Message:
    kind, content = required(part, "part_kind", str), Content()
    is_result = kind == "tool-return" or (kind == "retry-prompt" and bool(part.get("tool_name")))
    if not is_result and kind not in _ROLES:  # it changes the instructions, tools or settings, or may
        return content.add_anchored(part).message("developer", Share(entry, [part]), line, log)
    for item in _items(part):
        if _is_media(item):
            content.media.append(_media(item))
        elif not _is_cache_point(item):
            content.texts.append(_text(item))
    if not is_result:
        return content.message(_ROLES[kind], Share(entry, [part]), line, log)
    content.anchored = part.get("tool_kind") in ("tool-search", "capability-load")
    id, name = required(part, "tool_call_id", str), required(part, "tool_name", str)
    failed = kind == "retry-prompt" or part.get("outcome") in ("failed", "denied")
    return replace(content.message("tool", Share(entry, [part]), line, log, id, name), flagged_error=failed)


def _items(part: Json) -> list[Any]:
    """A tool returns any JSON, which is one item unless it is a list with files in it."""
    said = part.get("content")
    if part["part_kind"] == "user-prompt":
        return as_parts(said)
    return said if isinstance(said, list) and any(map(_is_media, said)) else [said]


def _is_media(item: Any) -> bool:
    return isinstance(item, dict) and str(item.get("kind")) in _MEDIA


def _is_cache_point(item: Any) -> bool:
    return isinstance(item, dict) and item.get("kind") == "cache-point"


def _text(item: Any) -> str:
    item = item.get("content") if isinstance(item, dict) and item.get("kind") == "text-content" else item
    return item if isinstance(item, str) else json_text(item)


def _media(item: Json) -> Media:
    return media_of(str(item.get("media_type") or item.get("kind")), item.get("data"))


def _read_response(entry: Json, parts: list[Json], entries: Entries, log: LogFields) -> Message:
    content = Content(opaque=[] if parts else [*EMPTY_BUT_VALID])
    for part in parts:
        match required(part, "part_kind", str):
            case "text":
                content.texts.append(required(part, "content", str))
            case "thinking":
                signature = optional(part, "signature", str) or ""
                content.reasoning.append(Reasoning(optional(part, "content", str) or "", len(signature)))
            case "tool-call":
                id, name = required(part, "tool_call_id", str), required(part, "tool_name", str)
                content.calls.append(Call(id, name, arguments_text(part.get("args"))))
            case "file":
                content.media.append(_media(child(part, "content")))
            case "builtin-tool-call" | "builtin-tool-return" | "speech":
                content.add_opaque(part.get("args") or part.get("content") or part).link(part.get("tool_call_id"))
            case _:
                content.add_anchored(part)
    reply_id, model = identifier(entry, "provider_response_id", "vendor_id"), optional(entry, "model_name", str)
    log = replace(log, id=reply_id, model=model, usage=entries.usage({"usage": _usage(child(entry, "usage"))}, "usage"))
    message = content.message("assistant", Share(entry, parts), entries.line, log)
    return message.tied(leads=True) if any(part["part_kind"] == "compaction" for part in parts) else message


def _usage(usage: Json) -> Json:
    """In the spelling of OpenAI's Responses, whose input likewise includes what was cached."""
    details = child(usage, "details")
    cached = usage.get("cache_read_tokens") or details.get("cached_tokens") or details.get("cache_read_input_tokens")
    written = usage.get("cache_write_tokens") or details.get("cache_creation_input_tokens")
    return {
        "input_tokens": usage.get("input_tokens", usage.get("request_tokens")),
        "output_tokens": usage.get("output_tokens", usage.get("response_tokens")),
        "input_tokens_details": {
            "cached_tokens": cached,
            "cache_write_tokens": written,
            "ephemeral_1h_input_tokens": usage.get("cache_write_1h_tokens"),
            "audio_tokens": usage.get("input_audio_tokens"),
        },
        "output_tokens_details": {
            "reasoning_tokens": usage.get("output_reasoning_tokens") or details.get("reasoning_tokens"),
            "audio_tokens": usage.get("output_audio_tokens"),
        },
    }


def write(messages: Sequence[Message], body: Json, style: Style) -> Json:
    prompt = next((message for message in messages if isinstance(message.raw, Instructions)), None)
    spoken = [message for message in messages if message is not prompt]
    logged: Json = next(filter(None, map(turn_of, spoken)), {})
    shared = {key: logged[key] for key in ("conversation_id",) if key in logged}  # or a note reads as another's
    entries = []
    for _, run in groupby(spoken, lambda message: id(turn_of(message) or message)):
        group = list(run)
        entry = turn_of(group[0]) or {"kind": "response" if group[0].role == "assistant" else "request", **shared}
        parts = [part for message in group for part in _parts(message)]
        entries.append({**entry, "parts": in_logged_order(parts, entry.get("parts"))})
    requests = [entry for entry in entries if entry["kind"] == "request"]
    newest = next((entry["instructions"] for entry in reversed(requests) if entry.get("instructions")), None)
    if prompt and requests and (newest != prompt.text or "instructions" not in requests[-1]):
        requests[-1]["instructions"] = prompt.text
    return {style.key: entries}


def _parts(message: Message) -> list[Json]:
    if message.raw is None:
        kinds = {"assistant": "text", "user": "user-prompt", "tool": "tool-return"}
        call = {"tool_name": message.name, "tool_call_id": message.call_id} if message.role == "tool" else {}
        return [{**call, "content": message.text, "part_kind": kinds.get(message.role, "system-prompt")}]
    parts: list[Json] = message.raw.content
    if message.original is None:
        return parts
    if message.role != "assistant":
        return [{**part, "content": _edited_content(part, message)} for part in parts]
    texts, edited = iter(aligned(message.original.texts, message.texts)), []
    for part in parts:
        if part["part_kind"] != "text":
            edited += (
                [part] if {"thinking": message.reasoning, "file": message.media}.get(part["part_kind"], True) else []
            )
        elif (text := next(texts)) is not None:
            edited.append({**part, "content": text})
    return [*({"content": text, "part_kind": "text"} for text in texts), *edited]


def _edited_content(part: Json, message: Message) -> Any:
    others = [item for item in _items(part) if _is_cache_point(item) or (message.media and _is_media(item))]
    return [*message.texts, *others] if others else message.text


def _cache_mark(message: Message) -> Json | None:
    parts = message.raw.content if message.role == "user" else ()
    return next((item for part in parts for item in _items(part) if _is_cache_point(item)), None)


def _with_cache_mark(message: Message, mark: Json) -> Message | None:
    parts = message.raw.content
    if not parts or parts[0]["part_kind"] != "user-prompt":
        return None
    marked = {**parts[0], "content": [*_items(parts[0]), mark]}
    return replace(message, raw=Share(message.raw.turn, [marked]))


FORMAT = ApiFormat(
    name="pydantic-ai",
    title="Pydantic AI",
    api="pydantic-ai",
    key="messages",
    recognise=_recognise,
    is_entry=_is_entry,
    read=read,
    rules=USUAL_RULES,
    write=write,
    fields=field_names("model messages"),
    with_output_limit=lambda body, limit: body,
    cache_mark=_cache_mark,
    with_cache_mark=_with_cache_mark,
)
