"""Anthropic Messages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from ctxcli.core.envelope import Demands
from ctxcli.core.markers import note_of
from ctxcli.core.transcript import Call, Json, LogFields, Message, Transcript
from ctxcli.formats.content import (
    EMPTY_BUT_VALID,
    Content,
    as_parts,
    fresh,
    is_text,
    mark_in,
    patched,
    with_arguments,
    with_mark,
)
from ctxcli.formats.distant_results import with_distant_results
from ctxcli.formats.entries import LOG_KEYS, Entries, refuse_stray_text
from ctxcli.formats.fields import Malformed, append_text, arguments_text, child, field_names, required, role_of, without
from ctxcli.formats.finding import Finding, blocks_of, error, has_split_results, warning, wires_of
from ctxcli.formats.format import Match, Sample, Wire
from ctxcli.formats.style import Style
from ctxcli.formats.turns import (
    Share,
    content_of,
    logged_turn,
    one_turn,
    parts_of,
    read_system,
    regrouped,
    turn_of,
    with_content,
)
from ctxcli.pricing import Model
from ctxcli.pricing.families import family_of

# Every type of block, by how it is handled. One that is not listed is anchored.
CONTENT_BLOCKS = field_names("text image document search_result container_upload thinking redacted_thinking")
CLIENT_TOOL_BLOCKS = field_names("tool_use tool_result")
SERVER_CALLS = field_names("server_tool_use mcp_tool_use")
SERVER_RESULTS = field_names(
    "web_search_tool_result web_fetch_tool_result advisor_tool_result code_execution_tool_result mcp_tool_result "
    "bash_code_execution_tool_result text_editor_code_execution_tool_result"
)
ANCHORED_BLOCKS = field_names("compaction tool_addition tool_removal tool_search_tool_result mcp_tool_listing fallback")

_OWN_BLOCKS = (CONTENT_BLOCKS | CLIENT_TOOL_BLOCKS | SERVER_CALLS | SERVER_RESULTS | ANCHORED_BLOCKS) - {
    "text",
    "image",
    "document",
}
_MESSAGE_KEYS = field_names("role content clear_at output_config")
_FIELDS = field_names(
    "model temperature top_p stream metadata service_tier tools tool_choice messages system max_tokens stop_sequences "
    "thinking top_k cache_control container context_management mcp_servers output_config output_format inference_geo "
    "speed anthropic_version anthropic_beta billing_policy compaction diagnostics fallback_credit_token fallbacks "
    "resumption server_timeout_minutes thread betas user_profile_id workspace_id"
)
_CHAT_FIELDS = field_names(
    "max_completion_tokens response_format stop n seed reasoning_effort stream_options user frequency_penalty "
    "presence_penalty functions parallel_tool_calls logprobs kwargs"
)
_DEFAULT_OUTPUT = 2000  # a limit is required, and this is the room that the budget reserves without one
_ID = re.compile(r"[A-Za-z0-9_-]+")
_BLOCK_ROLES = {"tool_use": "assistant", "tool_result": "tool"}
_MOST_CACHE_MARKS = 4
_NO_PREFILL_FROM = 4.7
_LONGEST_EDGE, _LONGEST_EDGE_AMONG_MANY, _MANY_IMAGES = 8000, 2000, 20


def _recognise(sample: Sample) -> Match:
    body = sample.body
    if sample.key == "messages" and "stop_reason" in sample.response:
        return Match.CERTAIN
    if "thinking" in sample.part_fields and any(isinstance(part.get("thinking"), list) for part in sample.parts):
        return Match.NO  # Mistral's
    has_media = "source" in sample.part_fields and sample.part_types & {"image", "document"}
    if sample.part_types & _OWN_BLOCKS or has_media or sample.fields & {"clear_at", "output_config"}:
        return Match.BY_MESSAGES
    tools = body.get("tools")
    tool = tools[0] if isinstance(tools, list) and tools and isinstance(tools[0], dict) else {}
    if body.get("system") or "anthropic_version" in body or "input_schema" in tool:
        return Match.BY_SETTINGS
    if not str(body.get("model")).lower().startswith("claude") or "function" in tool or body.keys() & _CHAT_FIELDS:
        return Match.NO
    opens_with_system = str(sample.first.get("role")).lower() in ("system", "developer")
    # In an Anthropic request, ctx would have put its note in the top-level system prompt.
    has_note = any(turn.get("role") == "system" and note_of(str(turn.get("content"))) for turn in sample.entries)
    return Match.NO if opens_with_system or has_note or sample.fields & {*LOG_KEYS, "name"} else Match.BY_SETTINGS


def read(entries: Entries, body: Json) -> list[Message]:
    messages = []
    for turn in entries:
        messages += read_turn(turn, entries.line, entries.log_fields(turn))
    if messages and _is_empty_prefill(messages[-1], body):
        messages[-1] = replace(messages[-1], texts=(), opaque=EMPTY_BUT_VALID).tied(links=("so that no note follows",))
    messages = with_distant_results(messages, _continues(body), is_interim=_is_running)
    return [*read_system(body.get("system"), "'system'", entries.line), *_as_the_model_sees_them(messages)]


def read_turn(turn: Json, line: int, log: LogFields) -> list[Message]:
    role = role_of(turn)
    if role == "tool":
        raise Malformed("Anthropic has no 'tool' role: a result is a tool_result block in a user message")
    refuse_stray_text(turn, "content", _MESSAGE_KEYS)
    messages, rest, content = [], [], Content()
    for block in as_parts(turn.get("content")):
        if role == "user" and isinstance(block, dict) and block.get("type") == "tool_result":
            messages.append(_read_result(block, turn, line, log))
        else:
            rest.append(block)
            _add_block(block, role, content)
    if settings := turn.get("output_config"):
        content.add_anchored(settings)
    # An id that is used and answered within the message ties it to no other.
    content.links = [id for id in content.links if content.links.count(id) == 1 or content.calls]
    if rest or not messages:
        message = content.message(role, Share(turn, rest if messages else turn.get("content")), line, log)
        compacts = content.anchored and not messages and any(_is_compaction(block) for block in blocks_of(message))
        messages.append(message.tied(leads=True) if compacts else message)
    return one_turn(messages)


def _add_block(block: Any, role: str, content: Content) -> None:
    kind = str(block.get("type", "text")) if isinstance(block, dict) else "text"
    if kind == "tool_use" and role == "assistant":
        arguments = arguments_text(block.get("input"))
        content.calls.append(Call(required(block, "id", str), required(block, "name", str), arguments))
    elif kind in CONTENT_BLOCKS or kind in CLIENT_TOOL_BLOCKS or is_text(block):
        content.add_part(block)
    elif kind in SERVER_CALLS or kind in SERVER_RESULTS:
        content.add_opaque(without(block, "cache_control"))
    else:
        content.add_anchored(without(block, "cache_control", "encrypted_content", "signature"))
    if kind not in ("text", "thinking"):
        caller = child(block, "caller").get("tool_id")
        content.link(block.get("id") if kind in SERVER_CALLS else block.get("tool_use_id"), caller)


def _read_result(block: Json, turn: Json, line: int, log: LogFields) -> Message:
    result = Content().add(block.get("content"))
    result.anchored = bool(result.opaque) and any(_loaded_tools(block))
    message = result.message("tool", Share(turn, block), line, log, required(block, "tool_use_id", str))
    failed = block.get("is_error") is True or block.get("status") == "failed"
    return replace(message, flagged_error=True) if failed else message


def _is_empty_prefill(last: Message, body: Json) -> bool:
    """The final reply is the one message that may be empty, if the model takes such a reply at all."""
    is_empty = last.role == "assistant" and last.raw.content in ("", [])
    return is_empty and FORMAT.is_request(body) and family_of(str(body["model"])).version < _NO_PREFILL_FROM


def _is_running(result: Message) -> bool:
    return bool(result.raw.content.get("status") == "running")


def _is_compaction(block: Json) -> bool:
    """One with null content failed, and replaces nothing."""
    return block.get("type") == "compaction" and bool(block.get("content"))


def _is_for_one_turn(message: Message) -> bool:
    return message.is_system and (turn_of(message) or {}).get("clear_at") == "next_user_message"


def _as_the_model_sees_them(messages: list[Message]) -> list[Message]:
    """Without expired instructions and what a compaction replaced. Those ride on the message that follows them."""
    last_user = max((i for i, message in enumerate(messages) if message.role in ("user", "tool")), default=0)
    start = max((i for i, message in enumerate(messages) if message.ties.leads and message.role != "tool"), default=0)
    seen, unseen = [], messages[:start]
    for index, message in enumerate(messages[start:], start):
        if _is_for_one_turn(message):
            if index < last_user and not message.ties.anchored:
                unseen.append(message)
                continue
            message = message.tied(anchored=True)
        seen.append(message.tied(unseen=tuple(unseen)) if unseen else message)
        unseen = []
    return seen


def _continues(body: Json) -> bool:
    return child(body, "thread").get("type") == "continue"


def _settings(body: Json) -> Json:
    """A deferred tool enters the prompt once a message has loaded it by name."""
    tools = body.get("tools")
    if isinstance(tools, list) and any(isinstance(tool, dict) and tool.get("defer_loading") for tool in tools):
        loaded = set(_loaded_tools(body.get("messages")))
        tools = [
            without(t, "defer_loading") if isinstance(t, dict) and str(t.get("name")) in loaded else t for t in tools
        ]
    return {**body, "tools": tools}


def _loaded_tools(messages: Any) -> Iterator[str]:
    pending = [messages]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict) and value.get("type") == "tool_reference":
            yield str(value.get("tool_name") or value.get("name"))
        elif isinstance(value, dict) and value.get("type") != "tool_removal":
            pending += [value.get(key) for key in ("content", "tool", "tool_references", "tool_changes")]


def _reply(response: Json, entries: Entries) -> Message | None:
    if not isinstance(response.get("content"), list):
        return None
    return read_turn({"role": "assistant", "content": response["content"]}, entries.line, LogFields())[0]


def _assemble(events: list[Json]) -> Json | None:
    if not any(event.get("type") == "message_start" for event in events):
        return None
    message: Json = {}
    usage: Json = {}
    blocks: list[Json] = []
    for event in events:
        message = child(event, "message") or message
        reported = child(child(event, "message") or event, "usage")
        usage |= {name: figure for name, figure in reported.items() if figure}
        if event.get("type") == "message_delta":
            message = message | child(event, "delta")  # why it stopped, which decides whether a refusal is billed
        elif event.get("type") == "content_block_start":
            blocks.append(dict(child(event, "content_block")))
        elif event.get("type") == "content_block_delta" and blocks:
            append_text(blocks[-1], child(event, "delta"), "text", "thinking", "signature", "partial_json")
    for block in blocks:
        if "partial_json" in block:
            block["input"] = block.pop("partial_json")
    return {"stop_reason": None, **message, "content": blocks, "usage": usage}


def misplaced_system(messages: Sequence[Message], model: str | None) -> set[Message]:
    """System messages stand among the others only on a recent model, after a user turn and before a reply."""
    family = family_of(model or "")
    supported = family.maker != "anthropic" or family.version >= 4.8
    runs = [list(run) for _, run in groupby(messages, lambda message: message.is_system)]
    misplaced: set[Message] = set()
    for index, run in enumerate(runs):
        after_user = index > 0 and runs[index - 1][-1].role in ("user", "tool")
        before_reply = index + 1 == len(runs) or runs[index + 1][0].role == "assistant"
        if run[0].is_system and not (supported and after_user and before_reply):
            misplaced.update(run)
    return misplaced


def write(messages: Sequence[Message], body: Json, style: Style) -> Json:
    misplaced = misplaced_system(messages, style.model)
    prompt: list[Message] = []
    inline: list[Message] = []
    for message in messages:
        on_top = message in misplaced or (message.is_system and turn_of(message) is None)
        if not on_top or message.ties.anchored:
            inline.append(message)
        elif not _is_for_one_turn(message):  # one that has expired goes with the turn that it was for
            (inline if style.bare else prompt).append(message)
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
        said = {} if (content := _content(first)) is None else {"content": content}
        return {**wire, "role": "system" if first.is_system else first.role, **said}
    blocks = [[_result(message)] if message.role == "tool" else parts_of(message, "text") for message in group]
    return {**wire, "role": "user", "content": [block for some in blocks for block in some]}


def _content(message: Message) -> Any:
    if message.raw is None:
        return fresh(message)
    content = content_of(message, "text")
    return with_arguments(content, message, lambda block: ("input",) if block.get("type") == "tool_use" else None)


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


def _cache_mark(message: Message) -> Json | None:
    blocks = blocks_of(message)
    return mark_in([*as_parts(blocks[0].get("content")), *blocks] if message.role == "tool" else blocks)


def _with_cache_mark(message: Message, mark: Json) -> Message | None:
    content = message.raw.content | mark if message.role == "tool" else with_mark(message.raw.content, mark)
    return with_content(message, content) if content else None


def _rules(transcript: Transcript, body: Json, model: Model) -> Iterator[Finding]:
    messages = transcript.messages
    is_sent = transcript.format == "anthropic" and FORMAT.is_request(body)
    spoken = [message for message in messages if not message.is_system]
    if is_sent and "max_tokens" not in body:
        yield warning("max-tokens", "the request has no 'max_tokens'", "Add it before sending.")
    if spoken[0].role == "assistant" and not spoken[0].ties.leads:
        yield warning("first-message", "the first message is a reply", "Start on a user message.", spoken[0])
    if transcript.record:  # bare messages have nowhere else to put a system prompt
        yield from system_messages(messages, model)
    yield from _blocks(messages)
    yield from _server_pairs(messages, transcript.envelope.continues)
    if transcript.format == "anthropic":  # Claude Code logs each result by itself, but sends them together
        yield from split_results(transcript)
    yield from _ending(transcript, model, is_sent)
    yield from _limits(messages, body, model)


def system_messages(messages: list[Message], model: Model) -> Iterator[Finding]:
    misplaced = misplaced_system(messages, model.name)
    for message in messages:
        if message in misplaced and wires_of(message):
            problem = f"{model.name} takes no system message here"
            yield error("system-role", problem, "Move it to 'system', as ctx trim does.", message, mended=True)


def split_results(transcript: Transcript) -> Iterator[Finding]:
    for step in filter(has_split_results, transcript.steps):
        problem = "the results of these calls are spread over several messages"
        yield error("split-results", problem, "Put them all in the next message, as ctx trim does.", step.head, True)


def _blocks(messages: list[Message]) -> Iterator[Finding]:
    seen: set[str] = set()
    for message in messages:
        for call in message.calls:
            if call.id in seen or not _ID.fullmatch(call.id):
                fault = "is used twice" if call.id in seen else "has characters other than letters, digits, _ and -"
                problem = f"the tool_use id {call.id[:80]!r} {fault}"
                yield error("call-id", problem, "Give the call and its result a new id.", message)
            seen.add(call.id)
        for block in blocks_of(message):
            kind = block.get("type")
            if kind == "thinking" and not block.get("signature"):
                fix = "Send the block back exactly as received, or remove it."
                yield error("thinking-signature", "a thinking block has no signature", fix, message)
            if kind in ("tool_use", "tool_result") and message.role != _BLOCK_ROLES[kind]:
                problem = f"the {message.role} message has a {kind} block"
                fix = "Put calls in assistant messages, and results in user messages."
                yield error("block-role", problem, fix, message)
            if kind == "compaction" and block.get("content") == "":
                fix = "Send the block back exactly as received, with null content if the compaction failed."
                yield error("empty-content", "a compaction block is empty", fix, message)
            if kind == "tool_use" and not isinstance(block.get("input"), dict):
                problem = "a tool_use block's 'input' is not an object"
                yield error("call-arguments", problem, "Pass the arguments as an object.", message)
        if message.role == "user" and _has_text_before_results(message):
            problem = "other content comes before a tool result"
            yield error("result-order", problem, "Put the results first, as ctx trim does.", message, mended=True)
        if message.role == "tool" and _has_blank_block(message.raw.content.get("content")):
            problem = "a text block in a tool result is empty or only white space"
            yield error("empty-content", problem, "Remove the block.", message)


def _server_pairs(messages: list[Message], continues: bool) -> Iterator[Finding]:
    called: set[str] = set()
    for message in () if continues else [each for m in messages for each in (*m.ties.unseen, m)]:
        for block in blocks_of(message) if message.role == "assistant" else ():
            kind, caller = str(block.get("type")), child(block, "caller").get("tool_id")
            needed = block.get("tool_use_id") if kind.endswith("_tool_result") else caller
            if needed and str(needed) not in called:
                problem = f"a {kind[:40]} block refers to the server call {str(needed)[:80]!r}, which is not before it"
                yield error("orphan-result", problem, "Restore that call, or remove the block.", message)
            if kind in SERVER_CALLS:
                called.add(str(block.get("id")))


def _has_blank_block(content: object) -> bool:
    blocks = content if isinstance(content, list) else ()
    return any(isinstance(block, dict) and is_text(block) and not block["text"].strip() for block in blocks)


def _has_text_before_results(message: Message) -> bool:
    blocks = as_parts(wires_of(message)[0].get("content"))
    are_results = [isinstance(block, dict) and block.get("type") == "tool_result" for block in blocks]
    return are_results != sorted(are_results, reverse=True)


def _ending(transcript: Transcript, model: Model, is_sent: bool) -> Iterator[Finding]:
    step = transcript.steps[-1]
    last = step.messages[-1]
    closing = str(blocks[-1].get("type")) if last.role == "assistant" and (blocks := blocks_of(last)) else ""
    if closing in SERVER_CALLS or closing.endswith("_tool_result") or closing == "compaction":
        return  # the server paused its turn, which is sent back as it is
    prefill = error if is_sent else warning
    if last.role == "assistant" and model.provider == "anthropic" and model.family.version >= _NO_PREFILL_FROM:
        problem = f"the conversation ends on an assistant message, which {model.name} does not take"
        yield prefill("prefill", problem, "Add the next user message before sending it.", last)
    elif last.role == "assistant" and not last.calls and last.texts and last.texts[-1][-1:].isspace():
        problem = "the final assistant message ends in white space"
        yield prefill("prefill", problem, "Strip it, or add the next user message.", last)
    elif step.results and transcript.envelope.thinking and not _thought_this_turn(transcript):
        problem = "thinking is on, but the pending tool call comes with no thinking block"
        yield warning("thinking-missing", problem, "Send back the block, if there was one.", step.head)


def _thought_this_turn(transcript: Transcript) -> bool:
    turning_points = (m for m in reversed(transcript.messages) if m.reasoning or m.role == "user")
    return bool(next(turning_points, transcript.steps[-1].head).reasoning)


def _limits(messages: list[Message], body: Json, model: Model) -> Iterator[Finding]:
    tools = body["tools"] if isinstance(body.get("tools"), list) else []
    holders = [body, *tools, *(block for message in messages for block in blocks_of(message))]
    marks = sum(isinstance(holder, dict) and bool(holder.get("cache_control")) for holder in holders)
    if marks > _MOST_CACHE_MARKS:
        problem = f"there are {marks} cache_control marks, and at most {_MOST_CACHE_MARKS} are allowed"
        yield error("cache-marks", problem, "Remove those on the oldest messages.")
    images = [(media, message) for message in messages for media in message.media if media.kind == "image"]
    if len(images) > (most := 600 if (model.window or 0) > 200_000 else 100):
        yield error("images", f"there are {len(images)} images, and at most {most} are allowed", "Drop some.")
    edge = _LONGEST_EDGE_AMONG_MANY if len(images) > _MANY_IMAGES else _LONGEST_EDGE
    for image, message in images:
        if max(image.width or 0, image.height or 0) > edge:
            problem = f"an image is {image.width} by {image.height} pixels"
            yield error("images", problem, f"Scale it to at most {edge} on a side.", message)


FORMAT = Wire(
    name="anthropic",
    title="Anthropic",
    api="anthropic",
    key="messages",
    recognise=_recognise,
    read=read,
    settings=_settings,
    continues=_continues,
    reply=_reply,
    assemble=_assemble,
    rules=_rules,
    roles=("system", "developer", "user", "assistant"),
    demands=Demands(
        user_first=True,
        system_between_turns=True,
        no_blank_text=True,
        system_on_top=True,
        merges_replies=True,
        signed_thinking=True,
    ),
    write=write,
    fields=_FIELDS,
    required={"max_tokens": _DEFAULT_OUTPUT},
    with_output_limit=lambda body, limit: {**body, "max_tokens": limit},
    cache_mark=_cache_mark,
    with_cache_mark=_with_cache_mark,
)
