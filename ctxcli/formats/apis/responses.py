"""OpenAI Responses. A message's `raw` is its items: all those of one response make one assistant message."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from ctxcli.core.transcript import Call, Json, LogFields, Message, Reasoning
from ctxcli.formats.apis import chat
from ctxcli.formats.content import (
    EMPTY_BUT_VALID,
    Content,
    aligned,
    as_parts,
    fresh,
    is_text,
    mark_in,
    part_table,
    patched,
    with_mark,
)
from ctxcli.formats.entries import LOG_KEYS, LOG_TYPES, Entries, refuse_stray_text
from ctxcli.formats.fields import (
    arguments_text,
    child,
    children,
    field_names,
    identifier,
    json_text,
    optional,
    required,
    role_of,
    without,
)
from ctxcli.formats.finding import Finding, Request, Rule, error, raw_entries_of, warning
from ctxcli.formats.format import ApiFormat, Match, Sample, Style
from ctxcli.formats.shared_rules import (
    USUAL_RULES,
    known_roles,
)
from ctxcli.formats.turns import linked, with_distant_results
from ctxcli.formats.unsupported import INTERACTION_FIELDS

PARTS = part_table(  # its items, and the parts of a message item
    {
        "text": "input_text output_text",
        "reasoning": "reasoning",
        "media": "input_image input_file",
        "call": "function_call custom_tool_call",
        "result": "function_call_output custom_tool_call_output",
        "action": "computer_call local_shell_call shell_call apply_patch_call",
        "either_side_action": "tool_search_call video_metadata_call video_read_call",
        "action_result": "computer_call_output local_shell_call_output shell_call_output apply_patch_call_output "
        "tool_search_output video_metadata_call_output video_read_call_output mcp_approval_response",
        "hosted_call": "file_search_call web_search_call image_generation_call code_interpreter_call mcp_call program "
        "clock_call",
        "hosted_result": "program_output clock_call_output",
        "other": "message item_reference mcp_approval_request reasoning_deadline current_time_reminder",
        "anchored": "configuration_update additional_tools compaction compaction_trigger mcp_list_tools",
    }
)
_MESSAGE_PARTS = {name for name, kind in PARTS.items() if kind in ("text", "media")}
_ITEMS = PARTS.keys() - _MESSAGE_PARTS
_TEXT_RESULTS = field_names(
    "function_call_output custom_tool_call_output local_shell_call_output apply_patch_call_output"
)
_REPLY_ID_PREFIXES = ("msg_", "rs_", "fc_", "ctc_", "ws_", "fs_", "ci_", "ig_")
_MESSAGE_KEYS = field_names("role content status phase")
_FIELDS = chat.OPENAI_FIELDS | field_names(
    "input instructions background conversation context_management include max_output_tokens max_tool_calls "
    "previous_response_id prompt reasoning text truncation access_programs background_options image storage_routing"
)
_BLANK_SCREEN = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)


@dataclass(frozen=True, slots=True)
class Instructions:
    """The `raw` of the top-level system prompt."""


def _is_item(value: Json) -> bool:
    kind = value.get("type")
    if not isinstance(kind, str) or kind == "message":
        return False
    return kind in _ITEMS or ("role" not in value and kind.endswith(("_call", "_output")))


def _key_in(body: Mapping[str, Any]) -> str | None:
    given = body.get("input")
    if "input" not in body:
        return "input" if _needs_no_input(body) and _FIELDS.issuperset(body) else None
    if not isinstance(given, str | list) or "role" in body or ("model" in body and body.keys() & INTERACTION_FIELDS):
        return None
    if isinstance(given, list) and any(isinstance(item, dict) and ("role" in item or _is_item(item)) for item in given):
        return "input"
    settings = ("model", "instructions", "previous_response_id", "max_output_tokens", "tools")
    return "input" if "output" not in body and (any(key in body for key in settings) or _needs_no_input(body)) else None


def _needs_no_input(body: Mapping[str, Any]) -> bool:
    """Whether the provider has something to answer already: an earlier response, a conversation or a stored prompt."""
    prompt, conversation = body.get("prompt"), body.get("conversation")
    is_stored = any(isinstance(held, dict) and "id" in held for held in (prompt, conversation))
    return (
        is_stored
        or bool(body.get("previous_response_id"))
        or (type(conversation) is str and conversation.startswith("conv"))
    )


def _recognise(sample: Sample) -> Match:
    if sample.key is not None:
        return Match.CERTAIN if sample.key == "input" else Match.NO
    typed = [entry for entry in sample.entries if "type" in entry] if "type" in sample.fields else []
    is_own = (_is_item(item) or (item["type"] == "message" and item.keys() & {"status", "phase"}) for item in typed)
    return Match.BY_MESSAGES if sample.part_types & _MESSAGE_PARTS or any(is_own) else Match.NO


def type_of(item: Json) -> str:
    kind = optional(item, "type", str)
    if kind is None and "role" not in item and "id" in item and "content" not in item:
        return "item_reference"
    return "message" if kind is None or kind.lower() in LOG_TYPES else kind


def read_instructions(text: str | None, line: int) -> list[Message]:
    return [Message("system", (text,), line=line, raw=Instructions())] if text else []


def read(entries: Entries, body: Json) -> list[Message]:
    reader = ItemReader(read_instructions(optional(body, "instructions", str), entries.line), entries)
    for item in entries:
        reader.add(item, entries.log_fields(item))
    if not reader.finish() and _needs_no_input(body):  # it stands for what the provider holds, and writes no item
        return [Message("developer", opaque=EMPTY_BUT_VALID, line=entries.line, raw=()).tied(anchored=True)]
    messages = _paired_with_the_unread(reader.messages)
    return with_distant_results(messages, _continues(body), anywhere=True, is_interim=_is_in_progress)


def _is_in_progress(result: Message) -> bool:
    return bool(result.raw[0].get("status") == "in_progress")


def _continues(body: Json) -> bool:
    return bool(body.get("previous_response_id") or body.get("conversation"))


def _paired_with_the_unread(messages: list[Message]) -> list[Message]:
    """A call's or a result's other half may be an item of an unknown type, or be behind the latest reference."""
    unread = {link for message in messages if message.ties.anchored for link in message.ties.links}
    called: set[str | None] = set()
    holder = None
    for index, message in enumerate(messages):
        called.update(call.id for call in message.calls)
        if ids := [call.id for call in message.calls if call.id in unread]:
            calls = tuple(replace(call, open=True) if call.id in ids else call for call in message.calls)
            messages[index] = linked(replace(message, calls=calls), *ids)
        if message.role == "assistant" and any(type_of(item) == "item_reference" for item in message.raw):
            holder = index
        elif message.role == "tool" and (id := message.call_id) and id not in called:
            if holder is not None:
                messages[holder] = linked(messages[holder], id)
            if holder is not None or id in unread:
                messages[index] = linked(message, id).tied(apart=True)
    return messages


class ItemReader:
    def __init__(self, messages: list[Message], entries: Entries) -> None:
        self.messages, self._entries = messages, entries
        self.run: list[Json] = []  # the items so far of the response being read
        self._called: set[str] = set()  # calls that the client ran, of the kinds that the provider also runs
        self._content, self._line, self._log = Content(), 0, LogFields()

    def add(self, item: Json, log: LogFields) -> None:
        kind, line = type_of(item), self._entries.line
        role = role_of(item) if kind == "message" else None
        if role:
            refuse_stray_text(item, "content", _MESSAGE_KEYS)
        is_result = self._is_result(item, kind)
        # An item that changes settings is no part of a reply, but nothing parts reasoning from the item after it.
        in_reply = PARTS.get(kind) != "anchored" and (kind in _ITEMS or kind.endswith("_call"))
        if role in (None, "assistant") and not is_result and (in_reply or self._is_reasoning()):
            if role and self.run and type_of(self.run[-1]) == "message":
                self.finish()
            if not self.run or log.usage or log.pinned:
                self._line, self._log = self._line if self.run else line, log
            self.run.append(item)
            _add_output(item, kind, self._content)
            if PARTS.get(kind) == "either_side_action" and _is_client_call(item):
                self._called.add(item["call_id"])
            return
        self.finish()
        if role:
            message = Content().add_said(item.get("content")).message(role, (item,), line, log)
        elif is_result:
            message = _read_result(item, kind, line, log)
        else:
            content = Content().add_anchored(item)
            content.link(item.get("call_id"))
            message = content.message("developer", (item,), line, log)
            message = message.tied(leads=True) if kind == "compaction" else message
        self.messages.append(message)

    def _is_result(self, item: Json, kind: str) -> bool:
        """Whether the client sent this item in answer to the model, as opposed to a hosted tool."""
        if kind == "tool_search_output" or (PARTS.get(kind) == "action_result" and kind.startswith("video_")):
            return item.get("execution") == "client" or str(item.get("call_id")) in self._called
        return PARTS.get(kind) in ("result", "action_result")

    def _is_reasoning(self) -> bool:
        return bool(self.run) and type_of(self.run[-1]) == "reasoning"

    def finish(self) -> list[Message]:
        if self.run:
            if self._is_reasoning():
                self._entries.warn("reasoning", "a reasoning item lacks the item that followed it; trim leaves it out")
            self.messages.append(self._content.message("assistant", tuple(self.run), self._line, self._log))
            self.run, self._content = [], Content()
        return self.messages


def _is_client_call(item: Json) -> bool:
    kind = type_of(item)
    runs_here = PARTS.get(kind) in ("call", "action") or (
        PARTS.get(kind) == "either_side_action" and item.get("execution") == "client"
    )
    return runs_here and bool(item.get("call_id"))


def _add_output(item: Json, kind: str, content: Content) -> None:
    if kind == "message":
        content.add_said(item.get("content"))
        content.opaque += EMPTY_BUT_VALID if item.get("content") == [] and item.get("id") else ()
    elif kind == "reasoning":
        texts = [optional(part, "text", str) or "" for key in ("summary", "content") for part in children(item, key)]
        content.reasoning.append(Reasoning("\n".join(texts), len(optional(item, "encrypted_content", str) or "")))
    elif PARTS.get(kind) == "call":
        arguments = arguments_text(item.get("arguments", item.get("input")))
        id, name = required(item, "call_id", str), required(item, "name", str)
        content.calls.append(Call(id, name, arguments, open=item.get("async") is True))
    elif _is_client_call(item):
        arguments = json_text(without(item, "type", "id", "call_id", "status"))
        id, name = required(item, "call_id", str), kind.removesuffix("_call")
        is_hosted = child(item, "environment").get("type") not in (None, "local")
        content.calls.append(Call(id, name, arguments, open=is_hosted or kind.startswith("video_")))
    elif kind == "item_reference":  # it may stand for anything, the results of the calls before it included
        content.add_opaque(item).anchored |= not str(item.get("id")).startswith(_REPLY_ID_PREFIXES)
        content.calls = [replace(call, open=True) for call in content.calls]
    else:  # a hosted tool's work; a picture that it made is not text
        content.add_opaque(without(item, "result") if kind == "image_generation_call" else item)
        content.anchored |= kind not in _ITEMS or PARTS[kind] == "anchored" or kind == "tool_search_output"
        content.link(item.get("call_id"), item.get("id" if kind == "mcp_approval_request" else "approval_request_id"))
    content.link(child(item, "caller").get("caller_id"))


def _read_result(item: Json, kind: str, line: int, log: LogFields) -> Message:
    content, output = Content(), item.get("output")
    if kind in _TEXT_RESULTS:
        content.add(output, "'output'")
    elif kind == "shell_call_output" and isinstance(output, list):
        streams = (optional(chunk, name, str) for chunk in children(item, "output") for name in ("stdout", "stderr"))
        content.texts.append("\n".join(filter(None, streams)))
    elif isinstance(output, dict) and output.get("type") == "computer_screenshot":
        content.add([{**output, "type": "input_image"}])
    else:
        content.add_opaque(without(item, "type", "id", "call_id", "status"))
        content.anchored = kind == "tool_search_output" and bool(item.get("tools"))
    content.link(item.get("approval_request_id"), child(item, "caller").get("caller_id"))
    call_id = optional(item, "call_id", str) or (identifier(item, "id") if kind == "local_shell_call_output" else None)
    message = content.message("tool", (item,), line, log, call_id)
    return message if call_id else message.tied(apart=True)


def _reply(response: Json, entries: Entries) -> Message | None:
    """One response is one turn, however many message items it has."""
    entries.values = response["output"] if isinstance(response.get("output"), list) else []
    if not (messages := read(entries, {})):
        return None
    names = ("texts", "calls", "reasoning", "opaque", "raw")
    joined: Json = {name: tuple(part for message in messages for part in getattr(message, name)) for name in names}
    return replace(messages[0], role="assistant", **joined)


def _assemble(events: list[Json]) -> Json | None:
    """A stream ends with the whole response."""
    return next(
        (dict(event["response"]) for event in reversed(events) if isinstance(event.get("response"), dict)), None
    )


def write(messages: Sequence[Message], body: Json, style: Style) -> Json:
    written: Json = {"instructions": None} if body.get("instructions") else {}
    items: list[Json] = []
    call_types: dict[str | None, str] = {}
    for message in messages:
        if isinstance(message.raw, Instructions) and not style.bare:
            written["instructions"] = message.text
        elif isinstance(message.raw, tuple):
            items += _as_edited(message, style)
            if message.calls:
                call_types = {item["call_id"]: item["type"] for item in message.raw if _is_client_call(item)}
        elif message.role == "tool":
            items.append(_stub(message, call_types.get(message.call_id, "function_call")))
        else:
            items.append({"role": message.role, "content": fresh(message, "input_text")})
    if isinstance(body.get("input"), str) and not style.bare and [item.get("role") for item in items] == ["user"]:
        return {**written, style.key: items[0]["content"] if isinstance(items[0]["content"], str) else items}
    return {**written, style.key: items} if items or style.key in body else written


def _stub(message: Message, call_type: str) -> Json:
    """A result that ctx wrote, as the type of item that answers this type of call."""
    stub: Json = {"type": f"{call_type}_output", "call_id": message.call_id, "output": message.text}
    match call_type:
        case "apply_patch_call":
            return {**stub, "status": "failed"}
        case "shell_call":
            return {
                **stub,
                "output": [{"stdout": "", "stderr": message.text, "outcome": {"type": "exit", "exit_code": 1}}],
            }
        case "local_shell_call":
            return {**without(stub, "call_id"), "id": message.call_id}
        case "computer_call":
            return {**stub, "output": _blank_screenshot()}
        case "tool_search_call":
            return {"type": "tool_search_output", "call_id": message.call_id, "execution": "client", "tools": []}
    return stub


def _blank_screenshot() -> Json:
    return {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}


def _as_edited(message: Message, style: Style) -> list[Json]:
    items = [_cleaned(item, message, style) for item in message.raw]
    if before := message.original:
        items = [_edited_result(items[0], message)] if message.role == "tool" else _edited_items(items, message)
        if before.reasoning and not message.reasoning:  # an id would point the API at the missing reasoning
            items = [without(item, "id") for item in items if type_of(item) != "reasoning"]
    while items and type_of(items[-1]) == "reasoning":
        items.pop()
    return items


def _cleaned(item: Json, message: Message, style: Style) -> Json:
    if type_of(item) == "reasoning" and item.get("summary") is None:
        item = {**item, "summary": []}
    if type_of(item) != "message":
        return style.cleaned(item, item.keys() - LOG_KEYS | {"id", "type"})
    own = {"type"} if item.get("type") == "message" else set()
    if isinstance(item.get("id"), str) and (item["id"].startswith("msg") or "status" in item):
        own.add("id")
    return {**style.cleaned(item, _MESSAGE_KEYS | own), "role": message.role}


def _edited_result(item: Json, message: Message) -> Json:
    if (kind := type_of(item)) in _TEXT_RESULTS:
        return {**item, "output": patched(item.get("output"), message, "input_text") or ""}
    if kind == "shell_call_output" and message.texts != message.as_read.texts and item.get("output"):
        return {**item, "output": [{**item["output"][-1], "stdout": message.text, "stderr": ""}]}
    if kind == "computer_call_output" and message.as_read.media and not message.media:
        return {**item, "output": _blank_screenshot()}
    return item


def _edited_items(items: list[Json], message: Message) -> list[Json]:
    kind = "output_text" if message.role == "assistant" else "input_text"
    placed = iter(aligned(message.as_read.texts, message.texts))
    spoken = [item for item in items if type_of(item) == "message"]
    edited: list[Json] = []
    for item in items:
        if type_of(item) != "message":
            edited.append(item)
            continue
        content: Any = item.get("content")
        share = list(placed if item is spoken[-1] else islice(placed, sum(map(is_text, as_parts(content)))))
        if (content := patched(content, message, kind, share)) != []:
            edited.append({**item, "content": content})
    if message.texts and not spoken:
        first = next((index for index, item in enumerate(edited) if type_of(item) != "reasoning"), len(edited))
        edited.insert(first, {"role": message.role, "content": fresh(message, kind)})
    return edited


def _input_key(message: Message) -> str | None:
    """The field that holds this message's input parts. Only those can bear a cache breakpoint."""
    if message.role == "tool":
        return "output" if type_of(message.raw[0]) in ("function_call_output", "custom_tool_call_output") else None
    return "content" if message.role == "user" else None


def _cache_mark(message: Message) -> Json | None:
    return mark_in(as_parts(message.raw[0].get(key))) if (key := _input_key(message)) else None


def _with_cache_mark(message: Message, mark: Json) -> Message | None:
    if (key := _input_key(message)) and (parts := with_mark(message.raw[0].get(key), mark, "input_text")):
        return replace(message, raw=({**message.raw[0], key: parts},))
    return None


def _reasoning_items(request: Request) -> Iterator[Finding]:
    stored = request.body.get("store") is not False
    reasons = any(message.reasoning for message in request.messages)
    for message in request.messages:
        items = raw_entries_of(message)
        if items and type_of(items[-1]) == "reasoning":
            fix = "Keep the message or call that came with it, or remove it as ctx trim does."
            yield error(
                "reasoning-alone", "a reasoning item lacks the item that followed it", fix, message, "on writing"
            )
        for item in (item for item in items if type_of(item) == "reasoning") if message.reasoning else ():
            if item.get("summary") is None:
                fix = 'Give it "summary": [], as ctx trim does.'
                yield error("reasoning-summary", "a reasoning item has no 'summary'", fix, message, "on writing")
            if not stored and item.get("id") and not item.get("encrypted_content"):
                problem = 'with "store": false, a reasoning item needs its encrypted_content'
                fix = 'Ask for it with "include": ["reasoning.encrypted_content"], or remove the item.'
                yield error("reasoning-not-stored", problem, fix, message)
        if reasons and not message.reasoning and any(str(item.get("id")).startswith("fc_") for item in items):
            problem = "the call has its id but no reasoning item, which is refused if it was made with one"
            yield warning("reasoning-missing", problem, "Restore that item, or remove the 'id'.", message)


def _references(request: Request) -> Iterator[Finding]:
    items = [(item, message) for message in request.messages for item in raw_entries_of(message)]
    on_server = request.transcript.envelope.continues
    known: set[str] = set()
    for item, message in items:
        kind = type_of(item)
        on_server = on_server or kind == "item_reference"
        needed = item.get("call_id") if kind in ("program_output", "clock_call_output") else None
        needed = needed or item.get("approval_request_id" if kind == "mcp_approval_response" else "")
        needed = needed or (child(item, "caller").get("caller_id") if PARTS.get(kind) in ("call", "action") else None)
        if needed and str(needed) not in known and not on_server:
            problem = f"a {kind} item refers to {str(needed)[:80]!r}, which is not before it"
            yield error("orphan-result", problem, "Restore that item, or remove this one.", message)
        known.update((str(item.get("id")), str(item.get("call_id"))))
        if kind == "compaction_trigger" and item is not items[-1][0]:
            yield error("trigger-position", "the compaction_trigger is not the last item", "Move it there.", message)


FORMAT = ApiFormat(
    name="openai-responses",
    title="OpenAI Responses",
    api="responses",
    key="input",
    recognise=_recognise,
    key_in=_key_in,
    is_entry=_is_item,
    read=read,
    lone_entry=lambda given: {"role": "user", "content": given} if isinstance(given, str) else None,
    continues=_continues,
    reply=_reply,
    assemble=_assemble,
    rules=(
        *USUAL_RULES,
        known_roles(*chat.ROLES),
        Rule(chat.function_names),
        Rule(_references),
        Rule(_reasoning_items),
    ),
    write=write,
    fields=_FIELDS,
    with_output_limit=lambda body, limit: chat.with_limit(body, limit, "max_output_tokens"),
    cache_mark=_cache_mark,
    with_cache_mark=_with_cache_mark,
)
