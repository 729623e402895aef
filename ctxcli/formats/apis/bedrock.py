"""Amazon Bedrock's Converse. A block has no `type`: its one key says what it is."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from ctxcli.core.transcript import Call, Json, LogFields, Message, Reasoning
from ctxcli.formats.apis.anthropic import (
    misplaced_system,
    split_results,
    system_between_turns,
    system_messages,
)
from ctxcli.formats.apis.chat import function_names
from ctxcli.formats.content import Content, PartKind, as_parts, part_table, text_part
from ctxcli.formats.entries import Entries, number, refuse_stray_text
from ctxcli.formats.fields import (
    Malformed,
    arguments_text,
    child,
    children,
    expect,
    field_names,
    identifier,
    json_text,
    optional,
    required,
    role_of,
)
from ctxcli.formats.finding import Finding, Request, Rule, blocks_of, error, raw_entries_of
from ctxcli.formats.format import ApiFormat, Match, Sample, Style
from ctxcli.formats.media import media_of
from ctxcli.formats.shared_rules import (
    TOOL_PAIRS,
    empty_messages,
    known_roles,
    only_system,
    opening_reply,
)
from ctxcli.formats.turns import (
    Share,
    in_logged_order,
    logged_turn,
    one_turn,
    parts_of,
    read_system,
    split_at_notes,
    turn_of,
    with_content,
)
from ctxcli.pricing import Model

PARTS = part_table(
    {
        "text": "text json",
        "reasoning": "reasoningContent",
        "media": "image document video audio",
        "call": "toolUse",
        "result": "toolResult",
        "other": "guardContent citationsContent searchResult",
        "anchored": "toolAddition toolRemoval",
        "detail": "cachePoint",
    }
)
_OWN_BLOCKS = {name for name, kind in PARTS.items() if kind not in ("text", "media")}
_MESSAGE_KEYS = field_names("role content")
_OWN_FIELDS = field_names(
    "modelId inferenceConfig toolConfig guardrailConfig projectIdentifier additionalModelRequestFields promptVariables "
    "additionalModelResponseFieldPaths requestMetadata performanceConfig outputConfig"
)
_ID = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
_MOST_PER_MESSAGE = {"image": 20, "document": 5}
_HEADER_BYTES = 1 << 19  # enough of an image to find its size in


def _recognise(sample: Sample) -> Match:
    """Untyped text alone is no sign, since other APIs take it too and it is a common slip in chat."""
    if sample.part_types != {"None"} or sample.key not in ("messages", None):
        return Match.NO
    if sample.part_fields & _OWN_BLOCKS or sample.body.keys() & _OWN_FIELDS or "stopReason" in sample.response:
        return Match.CERTAIN
    media = (part.get(kind) for kind in sample.part_fields if PARTS.get(kind) == "media" for part in sample.parts)
    is_own = isinstance(sample.body.get("system"), list) or any(isinstance(m, dict) and "source" in m for m in media)
    return Match.BY_MESSAGES if is_own and "model" not in sample.body else Match.NO


def read(entries: Entries, body: Json) -> list[Message]:
    messages = read_system(body.get("system"), "'system'", entries.line, _collected)
    for turn in entries:
        messages += _read_turn(turn, entries.line, entries.log_fields(turn))
    return messages


def _read_turn(turn: Json, line: int, log: LogFields) -> list[Message]:
    role = role_of(turn)
    if role == "tool":
        raise Malformed("Converse has no 'tool' role: a result is a toolResult block in a user message")
    refuse_stray_text(turn, "content", _MESSAGE_KEYS)
    messages: list[Message] = []
    rest: list[Any] = []
    for block in as_parts(turn.get("content")):
        if role == "user" and _kind(block) == "toolResult":
            messages.append(_read_result(block, turn, line, log))
        elif _kind(block) == "cachePoint" and messages and not rest:
            messages[-1] = with_content(messages[-1], [*messages[-1].raw.content, block])
        else:
            rest.append(block)
    # A note shares a turn with the user's own words, since two user turns cannot follow one another.
    runs = split_at_notes(rest) if role == "user" else [rest]
    messages += [_collected(run, role).message(role, Share(turn, run), line, log) for run in runs]
    return one_turn(messages or [Content().message(role, Share(turn, []), line, log)])


def _read_result(block: Json, turn: Json, line: int, log: LogFields) -> Message:
    result = required(block, "toolResult", dict)
    content, call_id = _collected(result.get("content")), required(result, "toolUseId", str)
    content.anchored = False
    message = content.message("tool", Share(turn, [block]), line, log, call_id)
    return replace(message, flagged_error=result.get("status") == "error")


def _kind(block: Any) -> str:
    """Some SDKs log every kind's key, with null for all but one."""
    if isinstance(block, str):
        return "text"
    return next((str(key) for key, held in expect(block, dict, "a content block").items() if held is not None), "")


def _collected(blocks: Any, role: str = "") -> Content:
    content = Content()
    for block in as_parts(blocks):
        kind = _kind(block)
        held = child(block, kind) if PARTS.get(kind) in ("media", "call", "result", "reasoning") else {}
        if kind == "text":
            content.texts.append(block if isinstance(block, str) else required(block, "text", str))
        elif kind == "json":
            content.texts.append(json_text(block[kind]))
        elif kind == "toolUse" and role == "assistant":
            id, name = required(held, "toolUseId", str), required(held, "name", str)
            is_served = held.get("type") == "server_tool_use"
            content.calls.append(Call(id, name, arguments_text(held.get("input")), open=is_served))
        elif kind == "reasoningContent":
            thought = child(held, "reasoningText")
            sealed = optional(thought, "signature", str) or _bytes_of(held.get("redactedContent"))
            content.reasoning.append(Reasoning(optional(thought, "text", str) or "", len(sealed)))
        elif _sort(block) == "media":
            data = _bytes_of(child(held, "source").get("bytes"))
            content.media.append(media_of(kind, data))
        elif _sort(block) in ("other", "call", "result"):
            content.add_opaque(block)
        elif kind != "cachePoint":
            content.add_anchored(block)
    return content


def _bytes_of(blob: Any) -> str:
    """The start of a blob in base64. boto3 holds it as bytes, and JavaScript logs it as a Buffer."""
    if isinstance(blob, dict) and isinstance(numbers := blob.get("data"), list):
        blob = bytes(byte % 256 for byte in numbers[:_HEADER_BYTES] if type(byte) is int)
    if isinstance(blob, bytes):
        return base64.b64encode(blob[:_HEADER_BYTES]).decode()
    return blob if isinstance(blob, str) else ""


def _sort(block: Any) -> PartKind:
    kind = _kind(block)
    if PARTS.get(kind) == "media" and child(child(block, kind), "source").keys() & {"text", "content"}:
        return "other"  # a document given as text has words to count
    return PARTS.get(kind, "anchored")


def _settings(body: Json) -> Json:
    config = child(body, "toolConfig")
    tools = [
        {**spec, "input_schema": child(spec, "inputSchema").get("json")} if (spec := child(tool, "toolSpec")) else tool
        for tool in children(config, "tools")
    ]
    choice = child(config, "toolChoice")
    return {
        **child(body, "additionalModelRequestFields"),
        **body,
        "tools": [tool for tool in tools if "cachePoint" not in tool],
        "tool_choice": child(choice, "tool") or next(iter(choice), None),
        "max_tokens": child(body, "inferenceConfig").get("maxTokens"),
    }


def _reply(response: Json, entries: Entries) -> Message | None:
    output = response.get("output")
    if not (isinstance(output, dict) and "message" in output):
        return None
    milliseconds = number(child(response, "metrics"), "latencyMs")
    log = LogFields(latency=milliseconds and milliseconds / 1000)
    return _read_turn({**child(output, "message"), "role": "assistant"}, entries.line, log)[0]


def _assemble(events: list[Json]) -> Json | None:
    if not any("messageStart" in event or "contentBlockDelta" in event for event in events):
        return None
    response: Json = {}
    blocks: dict[str | None, Json] = {}
    for event in events:
        response |= child(event, "metadata")
        if not (piece := child(event, "contentBlockStart") or child(event, "contentBlockDelta")):
            continue
        block, delta = blocks.setdefault(identifier(piece, "contentBlockIndex"), {}), child(piece, "delta")
        if started := child(child(piece, "start"), "toolUse"):
            block["toolUse"] = {**started, "input": ""}
        elif fragment := optional(child(delta, "toolUse"), "input", str):
            block.setdefault("toolUse", {"input": ""})["input"] += fragment
        elif text := optional(delta, "text", str):
            block["text"] = block.get("text", "") + text
        elif text := optional(child(delta, "reasoningContent"), "text", str):
            block.setdefault("reasoningContent", {"reasoningText": {"text": ""}})["reasoningText"]["text"] += text
    return {**response, "output": {"message": {"content": [block for block in blocks.values() if block]}}}


def write(messages: Sequence[Message], body: Json, style: Style) -> Json:
    """Neighbours of one role are joined into one turn, since roles must alternate."""
    misplaced = {message for message in misplaced_system(messages, style.model) if not message.ties.anchored}
    on_top = set() if style.bare else misplaced | {m for m in messages if m.is_system and not turn_of(m)}
    prompt = [block for message in messages if message in on_top for block in _blocks(message)]
    turns = []
    for role, run in groupby((message for message in messages if message not in on_top), _role):
        group = list(run)
        blocks = in_logged_order(
            [block for message in group for block in _blocks(message)], logged_turn(group).get("content")
        )
        turns.append({**style.cleaned(logged_turn(group), _MESSAGE_KEYS), "role": role, "content": blocks})
    return {**({"system": prompt or None} if prompt or body.get("system") else {}), style.key: turns}


def _role(message: Message) -> str:
    return "system" if message.is_system else "assistant" if message.role == "assistant" else "user"


def _blocks(message: Message) -> list[Json]:
    if message.role != "tool":
        return parts_of(message, None, _sort)
    if message.raw and not message.original:
        return list(message.raw.content)
    block, *marks = message.raw.content if message.raw else [{"toolResult": {"toolUseId": message.call_id}}]
    sorted_blocks = ((_sort(held), held) for held in as_parts(block["toolResult"].get("content")))
    others = [held for kind, held in sorted_blocks if kind != "text" and (message.media or kind != "media")]
    content = [*(text_part(text, None) for text in message.texts), *others]
    return [{"toolResult": {**block["toolResult"], "content": content}}, *marks]


def _cache_mark(message: Message) -> Json | None:
    return next((block for block in blocks_of(message) if "cachePoint" in block), None)


def _with_cache_mark(message: Message, mark: Json) -> Message | None:
    blocks = message.raw.content
    return with_content(message, [*blocks, mark]) if blocks and _sort(blocks[-1]) != "reasoning" else None


def _tool_config(request: Request) -> Iterator[Finding]:
    body, messages, config = request.body, request.messages, child(request.body, "toolConfig")
    if "toolConfig" in body and not config.get("tools"):
        yield error("tool-config", "'toolConfig' lists no tools", "List them, or leave the field out.")
    elif body and not config and (caller := next((message for message in messages if message.calls), None)):
        yield error("tool-config", "there are tool blocks but no 'toolConfig'", "Define the tools.", caller)


def _turns(request: Request) -> Iterator[Finding]:
    spoken = [message for message in request.messages if not message.is_system]
    before = None
    for _, run in groupby(spoken, lambda message: id(turn_of(message))):
        turn = list(run)
        if _role(turn[0]) == before:
            problem = f"two {before} messages come in a row"
            yield error("alternation", problem, "Join them, as ctx trim does.", turn[0], "on writing")
        before = _role(turn[0])
        yield from _turn_rules(turn[0], [block for message in turn for block in blocks_of(message)])
    for message in request.messages:
        yield from _message_rules(message, request.model)


def _turn_rules(first: Message, blocks: list[Json]) -> Iterator[Finding]:
    kinds, role = [_kind(block) for block in blocks], _role(first)
    if not isinstance(raw_entries_of(first)[0].get("content"), list | None):
        yield error("part-type", "'content' is not a list of blocks", 'Write [{"text": "..."}].', first, "on writing")
    misplaced = {"image", "document"} if role == "assistant" else {"toolUse", "reasoningContent"}
    for kind in sorted(misplaced.intersection(kinds)):
        yield error("block-role", f"the {role} message has a {kind} block", "Move it to the other role.", first)
    for kind, most in _MOST_PER_MESSAGE.items():
        if kinds.count(kind) > most:
            yield error("images", f"the message has over {most} {kind} blocks", "Drop some.", first)
    if "document" in kinds and "text" not in kinds:
        yield error("document-alone", "a document comes with no text block", "Add one to the message.", first)


def _message_rules(message: Message, model: Model) -> Iterator[Finding]:
    ids = [call.id for call in message.calls]
    for id in ids:
        if not _ID.fullmatch(id) or ids.count(id) > 1:
            fix = "Give each call an id of its own, of at most 64 letters, digits and _.:-"
            yield error("call-id", f"the toolUseId {id[:80]!r} is not allowed", fix, message)
    if message.flagged_error and not (message.text.strip() or message.media or message.opaque):
        yield error("empty-content", "a result with the status 'error' is empty", "Say what failed.", message)
    is_unsigned = any(thought.text and not thought.opaque_chars for thought in message.reasoning)
    if is_unsigned and model.family.maker == "anthropic":
        fix = "Send the block back exactly as received, or remove it."
        yield error("thinking-signature", "a reasoning block has no signature", fix, message)


FORMAT = ApiFormat(
    name="bedrock",
    title="Bedrock Converse",
    api="bedrock",
    key="messages",
    recognise=_recognise,
    read=read,
    settings=_settings,
    reply=_reply,
    assemble=_assemble,
    rules=(
        TOOL_PAIRS,
        Rule(partial(empty_messages, refuses_blank_text=True), repairs="log"),
        Rule(system_between_turns, repairs="request"),
        Rule(partial(opening_reply, is_refused=True), repairs="request"),
        known_roles("user", "assistant", "system"),
        Rule(only_system),
        Rule(system_messages),
        Rule(_tool_config),
        Rule(function_names),
        Rule(split_results),
        Rule(_turns),
    ),
    hoists_system=True,
    write=write,
    fields=_OWN_FIELDS | {"messages", "system", "serviceTier"},
    model_key="modelId",
    with_output_limit=lambda body, limit: {
        **body,
        "inferenceConfig": {**child(body, "inferenceConfig"), "maxTokens": limit},
    },
    cache_mark=_cache_mark,
    with_cache_mark=_with_cache_mark,
)
