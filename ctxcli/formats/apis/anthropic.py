"""Anthropic Messages."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from ctxcli.core.markers import CUT, note_of
from ctxcli.core.transcript import Call, Json, LogFields, Message, Step
from ctxcli.formats.content import (
    EMPTY_BUT_VALID,
    MOST_CACHE_MARKS,
    Content,
    as_parts,
    fresh,
    is_text,
    mark_in,
    part_table,
    patched,
    with_mark,
)
from ctxcli.formats.entries import LOG_KEYS, Entries, refuse_stray_text
from ctxcli.formats.fields import (
    Malformed,
    append_text,
    arguments_text,
    child,
    children,
    field_names,
    json_text,
    required,
    role_of,
    without,
)
from ctxcli.formats.finding import (
    Finding,
    Repair,
    Request,
    Rule,
    blocks_of,
    error,
    has_split_results,
    raw_entries_of,
    warning,
)
from ctxcli.formats.format import ApiFormat, Match, Sample, Style
from ctxcli.formats.shared_rules import (
    ALTERNATION,
    empty_messages,
    known_roles,
    only_system,
    opening_reply,
    reply_before,
    tool_pairs,
    user_turn_before,
)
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
    with_distant_results,
)
from ctxcli.pricing.families import family_of

PARTS = part_table(
    {
        "text": "text",
        "reasoning": "thinking redacted_thinking",
        "media": "image document",
        "call": "tool_use",
        "result": "tool_result",
        "hosted_call": "server_tool_use mcp_tool_use",
        "hosted_result": "web_search_tool_result web_fetch_tool_result advisor_tool_result code_execution_tool_result "
        "mcp_tool_result bash_code_execution_tool_result text_editor_code_execution_tool_result",
        "other": "search_result container_upload",
        "anchored": "compaction tool_addition tool_removal tool_search_tool_result mcp_tool_listing fallback",
    }
)
_OWN_BLOCKS = PARTS.keys() - {"text", "image", "document"}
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
_WEB_RESULT = "web_search_result"
_IMAGES_AT_A_TIME = 20  # removing one at each turn would break the cache at each turn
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
    messages = _with_loaded_tools(messages, body.get("tools"))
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
    elif PARTS.get(kind) in ("hosted_call", "hosted_result"):
        content.add_opaque(without(block, "cache_control"))
    elif PARTS.get(kind, "anchored") != "anchored" or is_text(block):
        content.add_part(block)
    else:
        content.add_anchored(without(block, "cache_control", "encrypted_content", "signature"))
    if kind not in ("text", "thinking"):
        caller = child(block, "caller").get("tool_id")
        content.link(block.get("id") if PARTS.get(kind) == "hosted_call" else block.get("tool_use_id"), caller)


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


def _with_loaded_tools(messages: list[Message], tools: Any) -> list[Message]:
    """A deferred tool enters the prompt at the message that loads it, so the size of what came before stays."""
    listed = (tool for tool in tools if isinstance(tool, dict)) if isinstance(tools, list) else ()
    deferred = {str(tool.get("name")): tool for tool in listed if tool.get("defer_loading")}
    for index, message in enumerate(messages) if deferred else ():
        names = _loaded_tools(blocks_of(message)) if message.opaque else ()
        if loaded := [json_text(deferred[name]) for name in names if name in deferred]:
            messages[index] = replace(message, opaque=(*message.opaque, *loaded))
    return messages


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
    return content_of(message, "text")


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


def _is_sent(request: Request) -> bool:
    """Whether this is a body for the API, and not a log's record of a conversation."""
    return request.transcript.format == "anthropic" and FORMAT.is_request(request.body)


def _output_limit(request: Request) -> Iterator[Finding]:
    if _is_sent(request) and "max_tokens" not in request.body:
        yield warning("max-tokens", "the request has no 'max_tokens'", "Add it before sending.")


def system_messages(request: Request) -> Iterator[Finding]:
    if not request.body:  # bare messages have nowhere else to put a system prompt
        return
    misplaced = misplaced_system(request.messages, request.model.name)
    for message in request.messages:
        if message in misplaced and raw_entries_of(message):
            problem = f"{request.model.name} takes no system message here"
            yield error("system-role", problem, "Move it to 'system', as ctx trim does.", message, "on writing")


def system_between_turns(request: Request) -> Iterator[Finding]:
    """A system message that changes settings cannot move to the top, so a trim leaves turns on both sides of it."""
    before = None
    for step in request.steps:
        head = step.messages[0]
        if head.is_system and not head.ties.anchored:
            continue
        is_too_early = head.is_system and before in (None, "assistant")
        if (is_too_early or (head.role == "user" and before == "system")) and step in request.seams:
            problem = "a system message must follow a user turn and precede a reply"
            repair = user_turn_before(step) if is_too_early else reply_before(step)
            yield error("system-role", problem, "Add the missing turn.", head, repair)
        before = "system" if head.is_system else step.messages[-1].role


def split_results(request: Request) -> Iterator[Finding]:
    if request.transcript.format not in ("anthropic", "bedrock"):  # an application's log has each result by itself
        return
    for step in filter(has_split_results, request.steps):
        problem = "the results of these calls are spread over several messages"
        fix = "Put them all in the next message, as ctx trim does."
        yield error("split-results", problem, fix, step.head, "on writing")


def _citations(request: Request) -> Iterator[Finding]:
    """A citation names its source by address or by number, so the source must be there, and under that number."""
    citing = {step for step in request.steps if step.head.role == "assistant" and request.once(_cites, step)}
    if not citing or request.transcript.envelope.continues:
        return
    logged = _sources(request.transcript.messages)
    kept = _sources(request.messages)
    for step in (step for step in request.steps if step in citing):
        blocks = [_with_valid_citations(block, logged, kept) for block in step.head.raw.content]
        if blocks != step.head.raw.content:
            mended = Step((step.head.edited(raw=Share(step.head.raw.turn, blocks)), *step.results))
            repair = Repair(step, (mended,), "repaired", "its citations follow the sources that are left")
            fix = "Restore the source, or remove the citation, as ctx trim does."
            yield error("citation", "a citation's source is not in the request", fix, step.head, repair)


def _cites(step: Step) -> bool:
    return any(block.get("citations") and is_text(block) for block in blocks_of(step.head))


def _sources(messages: Sequence[Message]) -> dict[str, list[Json]]:
    """The documents and search results that can be cited, in order, by their type."""
    found: dict[str, list[Json]] = {kind: [] for kind in ("document", "search_result", _WEB_RESULT)}
    pending: list[Any] = [blocks_of(each) for message in messages for each in (*message.ties.unseen, message)][::-1]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += reversed(value)
        elif isinstance(value, dict) and str(value.get("type")) in found:
            found[value["type"]].append(value)
        elif isinstance(value, dict):
            pending.append(value.get("content"))
    return found


def _with_valid_citations(block: Any, logged: dict[str, list[Json]], kept: dict[str, list[Json]]) -> Any:
    if not (isinstance(block, dict) and isinstance(block.get("citations"), list) and block["citations"]):
        return block
    valid = []
    for citation in children(block, "citations"):
        kind = "document" if "document_index" in citation else "search_result"
        if (number := citation.get(f"{kind}_index")) is not None:
            source = next((source for index, source in enumerate(logged[kind]) if index == number), None)
            valid += [{**citation, f"{kind}_index": index} for index, other in enumerate(kept[kind]) if other is source]
        elif "encrypted_index" not in citation or any(r.get("url") == citation.get("url") for r in kept[_WEB_RESULT]):
            valid.append(citation)
    return {**block, "citations": valid} if valid else without(block, "citations")


def _blocks(request: Request) -> Iterator[Finding]:
    seen: set[str] = set()
    for message in request.messages:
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
            yield error("result-order", problem, "Put the results first, as ctx trim does.", message, "on writing")
        if message.role == "tool" and _has_blank_block(message.raw.content.get("content")):
            problem = "a text block in a tool result is empty or only white space"
            yield error("empty-content", problem, "Remove the block.", message)


def _server_pairs(request: Request) -> Iterator[Finding]:
    messages, continues = request.messages, request.transcript.envelope.continues
    called: set[str] = set()
    for message in () if continues else [each for m in messages for each in (*m.ties.unseen, m)]:
        for block in blocks_of(message) if message.role == "assistant" else ():
            kind, caller = str(block.get("type")), child(block, "caller").get("tool_id")
            needed = block.get("tool_use_id") if kind.endswith("_tool_result") else caller
            if needed and str(needed) not in called:
                problem = f"a {kind[:40]} block refers to the server call {str(needed)[:80]!r}, which is not before it"
                yield error("orphan-result", problem, "Restore that call, or remove the block.", message)
            if PARTS.get(kind) == "hosted_call":
                called.add(str(block.get("id")))


def _has_blank_block(content: object) -> bool:
    blocks = content if isinstance(content, list) else ()
    return any(isinstance(block, dict) and is_text(block) and not block["text"].strip() for block in blocks)


def _has_text_before_results(message: Message) -> bool:
    blocks = as_parts(raw_entries_of(message)[0].get("content"))
    are_results = [isinstance(block, dict) and block.get("type") == "tool_result" for block in blocks]
    return are_results != sorted(are_results, reverse=True)


def _ending(request: Request) -> Iterator[Finding]:
    step, model = request.steps[-1], request.model
    last = step.messages[-1]
    closing = str(blocks[-1].get("type")) if last.role == "assistant" and (blocks := blocks_of(last)) else ""
    if PARTS.get(closing) == "hosted_call" or closing.endswith("_tool_result") or closing == "compaction":
        return  # the server paused its turn, which is sent back as it is
    prefill = error if _is_sent(request) else warning
    if last.role == "assistant" and model.provider == "anthropic" and model.family.version >= _NO_PREFILL_FROM:
        problem = f"the conversation ends on an assistant message, which {model.name} does not take"
        yield prefill("prefill", problem, "Add the next user message before sending it.", last)
    elif last.role == "assistant" and not last.calls and last.texts and last.texts[-1][-1:].isspace():
        problem = "the final assistant message ends in white space"
        yield prefill("prefill", problem, "Strip it, or add the next user message.", last)
    elif step.results and request.transcript.envelope.thinking and not _thought_this_turn(request.messages):
        problem = "thinking is on, but the pending tool call comes with no thinking block"
        yield warning("thinking-missing", problem, "Send back the block, if there was one.", step.head)


def _thought_this_turn(messages: Sequence[Message]) -> bool:
    turning_points = (m for m in reversed(messages) if m.reasoning or m.role == "user")
    return bool(next(turning_points, messages[-1]).reasoning)


def _cache_marks(request: Request) -> Iterator[Finding]:
    body, blocks = request.body, [block for message in request.messages for block in blocks_of(message)]
    holders = [*(body["tools"] if isinstance(body.get("tools"), list) else []), *blocks, body]
    marks = [holder["cache_control"] for holder in holders if isinstance(holder, dict) and holder.get("cache_control")]
    if len(marks) > MOST_CACHE_MARKS:
        problem = f"there are {len(marks)} cache_control marks, and at most {MOST_CACHE_MARKS} are allowed"
        yield error("cache-marks", problem, "Remove those on the oldest messages.")
    last_an_hour = [isinstance(mark, dict) and mark.get("ttl") == "1h" for mark in marks]
    if last_an_hour != sorted(last_an_hour, reverse=True):
        problem = "a one-hour cache_control mark comes after a five-minute one"
        yield error("cache-marks", problem, "Put the longer lifetimes first.")


def _image_count(request: Request) -> Iterator[Finding]:
    """The oldest pictures go. Those of the last step are what the model is being asked about."""
    counts = {step: _images_in(step) for step in request.steps if any(m.media for m in step.messages)}
    total, most = sum(counts.values()), 600 if (request.model.window or 0) > 200_000 else 100
    to_remove = math.ceil((total - most) / _IMAGES_AT_A_TIME) * _IMAGES_AT_A_TIME
    problem = f"there are {total} images, and at most {most} are allowed"
    for step in (step for step, count in counts.items() if count and to_remove > 0):
        repair = None
        if step is not request.steps[-1] and not any(message.log.pinned for message in step.messages):
            to_remove -= counts[step]
            repair = Repair(step, (request.once(_without_images, step),), "shortened", problem)
        yield error("images", problem, "Drop the oldest, as ctx trim does.", step.head, repair)


def _images_in(step: Step) -> int:
    return sum(media.kind == "image" for message in step.messages for media in message.media)


def _without_images(step: Step) -> Step:
    marker = f"{CUT} attachments]"
    return Step(tuple(m.edited(media=(), texts=(*m.texts, marker)) if m.media else m for m in step.messages))


def _image_sizes(request: Request) -> Iterator[Finding]:
    images = [(media, message) for message in request.messages for media in message.media if media.kind == "image"]
    edge = _LONGEST_EDGE_AMONG_MANY if len(images) > _MANY_IMAGES else _LONGEST_EDGE
    for image, message in images:
        if max(image.width or 0, image.height or 0) > edge:
            problem = f"an image is {image.width} by {image.height} pixels"
            yield error("images", problem, f"Scale it to at most {edge} on a side.", message)


FORMAT = ApiFormat(
    name="anthropic",
    title="Anthropic",
    api="anthropic",
    key="messages",
    recognise=_recognise,
    read=read,
    continues=_continues,
    reply=_reply,
    assemble=_assemble,
    rules=(
        Rule(partial(tool_pairs, merges_replies=True), repairs="log"),
        Rule(partial(empty_messages, refuses_blank_text=True), repairs="log"),
        Rule(system_between_turns, repairs="request"),
        Rule(opening_reply, repairs="request"),
        ALTERNATION,
        Rule(_image_count, repairs="request"),
        Rule(_citations, repairs="request"),
        known_roles("system", "developer", "user", "assistant"),
        *map(Rule, (only_system, _output_limit, system_messages, _blocks, _server_pairs, split_results)),
        *map(Rule, (_ending, _cache_marks, _image_sizes)),
    ),
    hoists_system=True,
    write=write,
    fields=_FIELDS,
    required={"max_tokens": _DEFAULT_OUTPUT},
    with_output_limit=lambda body, limit: {**body, "max_tokens": limit},
    cache_mark=_cache_mark,
    with_cache_mark=_with_cache_mark,
)
