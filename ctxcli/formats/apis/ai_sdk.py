"""The Vercel AI SDK's model messages, with the field names of versions 4 to 6."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from ctxcli.core.transcript import Call, Json, LogFields, Message, Reasoning, Role
from ctxcli.formats.apis.responses import Instructions, read_instructions
from ctxcli.formats.content import Content, PartKind, as_parts, is_text, part_table
from ctxcli.formats.entries import Entries, refuse_stray_text
from ctxcli.formats.fields import (
    Malformed,
    arguments_text,
    child,
    children,
    expect,
    field_names,
    json_text,
    optional,
    required,
    role_of,
    without,
)
from ctxcli.formats.finding import Finding, Request, Rule, blocks_of, error
from ctxcli.formats.format import ApiFormat, Match, Sample, Style
from ctxcli.formats.media import media_of
from ctxcli.formats.shared_rules import (
    USUAL_RULES,
    known_roles,
)
from ctxcli.formats.turns import Share, content_of, logged_turn, one_turn, turn_of, with_distant_results

PARTS = part_table(
    {
        "text": "text",
        "reasoning": "reasoning redacted-reasoning",
        "media": "image file media image-data image-url image-file-id file-data file-url file-id",
        "call": "tool-call",
        "result": "tool-result",
        "other": "tool-approval-request tool-approval-response",
    }
)
_TOOL_PARTS = {name for name in PARTS if name.startswith("tool-")}
_OPTIONS = ("providerOptions", "experimental_providerMetadata")
_MESSAGE_KEYS = frozenset({"role", "content", *_OPTIONS})
_FIELDS = field_names(
    "model system messages tools toolChoice activeTools maxOutputTokens maxTokens temperature topP topK seed "
    "presencePenalty frequencyPenalty stopSequences providerOptions"
)
_CACHE_MARKS = ("cacheControl", "cache_control", "cachePoint")


def _recognise(sample: Sample) -> Match:
    if sample.key not in ("messages", None):
        return Match.NO
    if sample.part_types & _TOOL_PARTS:
        return Match.CERTAIN
    reasons = "reasoning" in sample.part_types and any(
        p.get("type") == "reasoning" and "text" in p for p in sample.parts
    )
    has_options = not (sample.fields | sample.part_fields).isdisjoint(_OPTIONS)
    is_own = reasons or has_options or "mediaType" in sample.part_fields or "maxOutputTokens" in sample.body
    return Match.BY_MESSAGES if is_own else Match.NO


def read(entries: Entries, body: Json) -> list[Message]:
    system = body.get("system")
    if isinstance(system, dict | list):
        prompts = children({"system": system if isinstance(system, list) else [system]}, "system")
        system = "\n".join(required(prompt, "content", str) for prompt in prompts)
    messages = read_instructions(optional({"system": system}, "system", str), entries.line)
    for turn in entries:
        refuse_stray_text(turn, "content", _MESSAGE_KEYS)
        role, line, log = role_of(turn), entries.line, entries.log_fields(turn)
        if role != "tool":
            messages.append(_read_said(turn, role, line, log))
        elif not (results := [_read_result(part, turn, line, log) for part in children(turn, "content")]):
            raise Malformed("a tool message has no tool-result part")
        else:
            messages += one_turn(results)
    return with_distant_results(messages, continues=False)


def _sort(part: Any) -> PartKind:
    if isinstance(part, str) or is_text(expect(part, dict, "a content part")):
        return "text"
    return PARTS.get(str(part.get("type")), "anchored")


def _read_said(turn: Json, role: Role, line: int, log: LogFields) -> Message:
    content, parts = Content(), as_parts(turn.get("content"))
    awaiting_approval = [part.get("toolCallId") for part in parts if _sort(part) == "other" and "approvalId" in part]
    for part in parts:
        if _sort(part) == "call" and role == "assistant" and not part.get("providerExecuted"):
            id, name = required(part, "toolCallId", str), required(part, "toolName", str)
            arguments = arguments_text(part.get("input", part.get("args")))
            content.calls.append(Call(id, name, arguments, open=id in awaiting_approval))
        else:
            _add_part(part, content)
    message = content.message(role, Share(turn, turn.get("content")), line, log)
    return message.tied(anchored=True, leads=True) if any(map(_is_compaction, parts)) else message


def _is_compaction(part: Any) -> bool:
    """The SDK carries Anthropic's compaction block as a text part."""
    return isinstance(part, dict) and child(child(part, _OPTIONS[0]), "anthropic").get("type") == "compaction"


def _add_part(part: Any, content: Content) -> None:
    kind = _sort(part)
    if kind == "text":
        content.add_part(part)
    elif kind == "reasoning":
        holders = [part, *(held for held in child(part, _OPTIONS[0]).values() if isinstance(held, dict))]
        sealed = (holder.get(key) for holder in holders for key in ("signature", "reasoningEncryptedContent", "data"))
        content.reasoning.append(Reasoning(optional(part, "text", str) or "", len(str(next(filter(None, sealed), "")))))
    elif kind == "media":
        mime, data = str(part.get("mediaType") or part.get("mimeType")), part.get("image") or part.get("data")
        content.media.append(media_of("image" if part["type"].startswith("image") else mime, data))
    elif str(part.get("type")) in _TOOL_PARTS:  # an approval, or a call that the provider runs and answers itself
        content.add_opaque(without(part, *_OPTIONS)).link(part.get("approvalId"), part.get("toolCallId"))
    else:
        content.add_anchored(part)


def _read_result(part: Json, turn: Json, line: int, log: LogFields) -> Message:
    content = Content()
    if part.get("type") != "tool-result":
        _add_part(part, content)
        return content.message("tool", Share(turn, part), line, log).tied(apart=True)
    output = _output(part)
    value = output.get("value", output.get("reason", ""))
    if output.get("type") == "content":
        for inner in as_parts(value, "'value'"):
            _add_part(inner, content)
    else:
        content.texts.append(value if isinstance(value, str) else json_text(value))
    id, name = required(part, "toolCallId", str), optional(part, "toolName", str)
    failed = str(output.get("type")).startswith(("error", "execution-denied")) or part.get("isError") is True
    return replace(content.message("tool", Share(turn, part), line, log, id, name), flagged_error=failed)


def _output(part: Json) -> Json:
    """Version 4 has a bare `result`, and some logs a bare `output`."""
    output = part.get("output")
    is_typed = isinstance(output, dict) and ("value" in output or output.get("type") == "execution-denied")
    return dict(part["output"]) if is_typed else {"value": part.get("result", output)}


def _settings(body: Json) -> Json:
    tools = body.get("tools")
    if isinstance(tools, dict):
        tools = [{**tool, "name": name} for name, tool in tools.items() if isinstance(tool, dict)]
    return {**body, "tools": tools, "max_tokens": body.get("maxOutputTokens", body.get("maxTokens"))}


def write(messages: Sequence[Message], body: Json, style: Style) -> Json:
    written: Json = {}
    if messages and isinstance(messages[0].raw, Instructions):
        prompt, messages = messages[0], messages[1:]
        if style.bare:
            messages = [replace(prompt, raw=None), *messages]
        elif prompt.original:
            written["system"] = prompt.text
    turns = []
    for _, run in groupby(messages, lambda message: id(turn_of(message) or message)):
        group = list(run)
        first = group[0]
        content = [_result(each) for each in group] if first.role == "tool" else content_of(first, "text", _sort)
        content = first.text if first.role != "tool" and (first.is_system or not first.raw) else content
        turns.append({**style.cleaned(logged_turn(group), _MESSAGE_KEYS), "role": first.role, "content": content})
    return {**written, style.key: turns}


def _result(message: Message) -> Json:
    if message.raw is None:
        output = {"type": "text", "value": message.text}
        return {"type": "tool-result", "toolCallId": message.call_id, "toolName": message.name, "output": output}
    part: Json = message.raw.content
    if message.original is None or part.get("type") != "tool-result":
        return part
    if "output" not in part:
        return {**without(part, "content", "experimental_content"), "result": message.text}
    output = _output(part)
    if output.get("type") == "content":
        output["value"] = content_of(replace(message, raw=Share(None, as_parts(output["value"]))), "text", _sort)
    elif output.get("type") == "execution-denied":
        output["reason"] = message.text
    else:
        output |= {"type": "error-text" if message.flagged_error else "text", "value": message.text}
    return {**part, "output": output}


def _cache_mark(message: Message) -> Json | None:
    """The provider options that make the breakpoint, on the message or on a part of it."""
    for holder in (turn_of(message) or {}, *blocks_of(message)) if isinstance(message.raw, Share) else ():
        options = holder.get(_OPTIONS[0])
        for provider, chosen in options.items() if isinstance(options, dict) else ():
            if isinstance(chosen, dict) and (mark := {key: chosen[key] for key in _CACHE_MARKS if key in chosen}):
                return {provider: mark}
    return None


def _with_cache_mark(message: Message, mark: Json) -> Message | None:
    holder = message.raw.content if message.role == "tool" else message.raw.turn
    if holder.get(_OPTIONS[0]):
        return None
    marked = {**holder, _OPTIONS[0]: mark}
    share = Share(message.raw.turn, marked) if message.role == "tool" else Share(marked, message.raw.content)
    return replace(message, raw=share)


def _parts_in_place(request: Request) -> Iterator[Finding]:
    asked: set[str] = set()
    for message in request.messages:
        for part in blocks_of(message) if isinstance(message.raw, Share) else ():
            kind, approval = part.get("type"), str(part.get("approvalId"))
            if kind == "tool-approval-request":
                asked.add(approval)
            elif kind == "tool-approval-response" and approval not in asked:
                problem = f"the approval {approval[:80]!r} has no request before it"
                yield error("orphan-result", problem, "Restore the request, or remove the response.", message)
            elif kind in ("tool-call", "tool-result") and message.role not in ("assistant", "tool"):
                fix = "Put calls in assistant messages, and results in tool messages."
                yield error("block-role", f"the {message.role} message has a {kind} part", fix, message)


FORMAT = ApiFormat(
    name="ai-sdk",
    title="AI SDK",
    api="ai-sdk",
    key="messages",
    recognise=_recognise,
    read=read,
    settings=_settings,
    rules=(*USUAL_RULES, known_roles("system", "user", "assistant", "tool"), Rule(_parts_in_place)),
    write=write,
    fields=_FIELDS,
    with_output_limit=lambda body, limit: {**body, "maxTokens" if "maxTokens" in body else "maxOutputTokens": limit},
    cache_mark=_cache_mark,
    with_cache_mark=_with_cache_mark,
)
