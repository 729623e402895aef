"""OpenAI Chat Completions, which most other providers also accept."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from ctxcli.core.markers import note_kind
from ctxcli.core.transcript import SYNTHETIC, Call, Json, Media, Message, Reasoning, Step
from ctxcli.formats.apis import anthropic
from ctxcli.formats.content import (
    Content,
    Unanswered,
    as_parts,
    fresh,
    mark_in,
    patched,
    synthetic_id,
    with_mark,
)
from ctxcli.formats.entries import GROUP_KEYS, LOG_KEYS, Entries, refuse_stray_text
from ctxcli.formats.fields import (
    append_text,
    arguments_text,
    child,
    children,
    field_names,
    identifier,
    latest_fields,
    optional,
    required,
    role_of,
    without,
)
from ctxcli.formats.finding import Finding, Repair, Request, Rule, error, warning
from ctxcli.formats.format import ApiFormat, Match, Sample, Style
from ctxcli.formats.media import encoded_image, read_media
from ctxcli.formats.shared_rules import (
    ALTERNATION,
    EMPTY_MESSAGES,
    TOOL_PAIRS,
    known_roles,
)
from ctxcli.pricing import Model
from ctxcli.pricing.families import family_of

# The fields of a request that Responses has too.
OPENAI_FIELDS = field_names(
    "model temperature top_p stream metadata service_tier tools tool_choice parallel_tool_calls store stream_options "
    "top_logprobs user safety_identifier moderation prompt_cache_key prompt_cache_retention prompt_cache_options"
)
_FIELDS = OPENAI_FIELDS | field_names(
    "messages audio frequency_penalty presence_penalty function_call functions logit_bias logprobs modalities n "
    "max_completion_tokens max_tokens prediction reasoning_effort response_format seed stop verbosity "
    "web_search_options thinking"
)
_FUNCTION_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_LONGEST_CALL_ID = 40
_ONE_SYSTEM_MODELS = re.compile(r"qwen-?(?:3\.[5-9]|[4-9](?![\db]))")
_THINKING_MODELS = re.compile(r"deepseek(?!-chat)|kimi-(?:k2-thinking|k2\.[5-9]|k[3-9])")  # unless it is turned off
_LEGACY_CALL = f"{SYNTHETIC}function_call"
_PLAIN_ROLES = ("user", "assistant", "system")
_COMMON_KEYS = LOG_KEYS | {"role", "content", "name", "tool_calls", "tool_call_id"}
_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details", "reasoning_signature", "thinking_blocks")
_MESSAGE_KEYS = frozenset(
    {"role", "content", "name", "tool_calls", "tool_call_id", "function_call", "refusal", "audio"}
    | {"cache_control", "prefix", "extra_content", "tools", *_REASONING_KEYS}
)


def _recognise(sample: Sample) -> Match:
    if sample.key == "messages" and "choices" in sample.response:
        return Match.CERTAIN
    if "tool_call_id" in sample.fields or sample.any_has("tool_calls") or "image_url" in sample.part_types:
        return Match.BY_MESSAGES
    return Match.FALLBACK


def read(entries: Entries, body: Json) -> list[Message]:
    messages = []
    waiting = Unanswered()
    for raw in entries:
        message = _read_common(raw, entries) or read_message(raw, entries, waiting)
        if message.calls and message.calls[0].id.startswith(SYNTHETIC):
            waiting = Unanswered(message.calls)
        messages.append(message)
    return messages


def _read_common(raw: Json, entries: Entries) -> Message | None:
    """A short cut for plain text, results and well-formed calls, which is nearly all of a large log."""
    role, content, name = raw.get("role"), raw.get("content"), raw.get("name")
    if not _COMMON_KEYS.issuperset(raw) or not (name is None or type(name) is str):
        return None
    call_id, calls = None, []
    if role == "tool":
        if not (type(call_id := raw.get("tool_call_id")) is str and call_id):
            return None
    elif role == "assistant" and (listed := raw.get("tool_calls")) is not None:
        if type(listed) is not list:
            return None
        try:
            for call in listed:
                id, function = call["id"], call["function"]
                if not (id and type(id) is type(function["name"]) is type(function["arguments"]) is str):
                    return None
                calls.append(Call(id, function["name"], function["arguments"]))
        except (KeyError, TypeError):
            return None
    elif role not in _PLAIN_ROLES:
        return None
    if content is not None and type(content) is not str:
        return None
    texts = () if content is None else (content,)
    return Message(role, texts, tuple(calls), call_id, name, (), (), (), entries.log_fields(raw), entries.line, raw)


def read_message(raw: Json, entries: Entries, waiting: Unanswered | None = None) -> Message:
    role, name, call_id = role_of(raw), optional(raw, "name", str), None
    content = Content().add(raw.get("content")) if role == "tool" else Content().add_said(raw.get("content"))
    if role == "assistant":
        _add_reply(raw, content)
    elif role == "tool":
        call_id = identifier(raw, "tool_call_id") or (waiting or Unanswered()).claim(name)
    elif role != "user" and "content" not in raw and raw.get("tools"):  # Kimi loads tools from here on
        content.add_anchored(raw["tools"])
    content.media += _images_beside(raw)
    has_more = bool(content.calls or content.media or content.reasoning or content.opaque)
    refuse_stray_text(raw, "content", _MESSAGE_KEYS, may_be_silent=has_more)
    return content.message(role, raw, entries.line, entries.log_fields(raw), call_id, name)


def _images_beside(raw: Json) -> list[Media]:
    """Ollama lists a message's pictures beside its content."""
    listed = raw.get("images")
    return [
        (read_media(image) or Media("image")) if isinstance(image, dict) else encoded_image(str(image))
        for image in (listed if isinstance(listed, list) else ())
    ]


def _add_reply(raw: Json, content: Content) -> None:
    for position, call in enumerate(children(raw, "tool_calls")):
        body = child(call, "function") or child(call, "custom") or call
        name = required(body, "name", str)
        arguments = arguments_text(body.get("arguments", body.get("input", body.get("args"))))
        content.calls.append(Call(identifier(call, "id") or synthetic_id(name, position), name, arguments))
    if legacy := child(raw, "function_call"):
        content.calls.append(Call(_LEGACY_CALL, required(legacy, "name", str), arguments_text(legacy.get("arguments"))))
    thought = raw.get("reasoning_content") or raw.get("reasoning")
    if thought and isinstance(thought, str):
        content.reasoning.append(Reasoning(thought))
    elif _is_signed(raw) or (not (content.texts or content.calls) and any(map(raw.get, _REASONING_KEYS))):
        content.reasoning.append(Reasoning())
    if refusal := optional(raw, "refusal", str):
        content.opaque.append(refusal)
    if child(raw, "audio"):  # the id of a spoken reply, which then needs no content
        content.media.append(Media("audio"))


def _is_signed(reply: Json) -> bool:
    """Whether a gateway has passed on thinking blocks, which Claude checks as it does in its own format."""
    return bool(reply.get("thinking_blocks") or reply.get("reasoning_details"))


def _reply(response: Json, entries: Entries) -> Message | None:
    if choices := children(response, "choices"):
        return read_message({**child(choices[0], "message"), "role": "assistant"}, entries)
    is_message = "content" in response and not isinstance(response["content"], list)
    return read_message({**response, "role": "assistant"}, entries) if is_message else None


def _assemble(chunks: list[Json]) -> Json | None:
    if "choices" not in (latest := latest_fields(chunks)):
        return None
    message: Json = {}
    calls: dict[str | None, Json] = {}
    for choice in (choice for chunk in chunks for choice in children(chunk, "choices") if not choice.get("index")):
        if "usage" in choice:  # where Kimi puts it
            latest["usage"] = choice["usage"] or latest.get("usage")
        delta = child(choice, "delta") or child(choice, "message")
        append_text(message, delta, "content", "reasoning_content", "refusal")
        for piece in children(delta, "tool_calls"):
            call = calls.setdefault(identifier(piece, "index", "id"), {"id": piece.get("id"), "function": {}})
            append_text(call["function"], child(piece, "function"), "name", "arguments")
    return {**latest, "choices": [{"message": {**message, "tool_calls": list(calls.values())}}]}


def write(messages: Sequence[Message], body: Json, style: Style) -> Json:
    logged: Json = next((message.raw for message in messages if message.raw), {}) if style.keep_metadata else {}
    group = {key: logged[key] for key in GROUP_KEYS if key in logged}  # or a note would read as another conversation
    written = [
        {**_note(message, style), **group} if message.raw is None else _as_edited(message, style)
        for message in messages
    ]
    return {style.key: written}


def _note(message: Message, style: Style) -> Json:
    if message.call_id == _LEGACY_CALL:
        return {"role": "function", "name": message.name, "content": message.text}
    wire: Json = {"role": message.role}
    if message.call_id:
        wire |= {"name": message.name} if message.call_id.startswith(SYNTHETIC) else {"tool_call_id": message.call_id}
    wire["content"] = fresh(message)
    if style.keep_metadata and message.log.type:
        wire["type"] = message.log.type
    return wire


def _as_edited(message: Message, style: Style) -> Json:
    wire = style.cleaned(message.raw, _MESSAGE_KEYS)
    if wire["role"] != message.role:
        wire["role"] = "function" if wire["role"].strip().lower() == "function" else message.role
    if before := message.original:
        if message.texts or before.texts or before.media or before.reasoning:
            wire["content"] = patched(wire.get("content"), message)
        if before.reasoning and not message.reasoning:
            wire = without(wire, *_REASONING_KEYS)
        if before.media and not message.media:
            wire = without(wire, "images", "audio")
    if wire.get("content") == [] or (wire["role"] == "tool" and wire.get("content") is None):
        wire["content"] = None if message.calls else ""
    return without(wire, "tool_calls") if wire.get("tool_calls") == [] and _needs_calls(style.model) else wire


def _needs_calls(model: str | None) -> bool:
    """Whether an empty list of calls is refused. Servers that only copy the API let it pass."""
    return model is None or family_of(model).maker in ("openai", "deepseek")


def with_limit(body: Json, limit: int, usual: str = "max_completion_tokens") -> Json:
    """The body with its output limit replaced, or added under the usual name."""
    names: list[str] = [name for name in ("max_completion_tokens", "max_output_tokens", "max_tokens") if name in body]
    return body | dict.fromkeys(names or [usual], limit)


def _cache_mark(message: Message) -> Json | None:
    raw = message.raw if isinstance(message.raw, dict) else {}
    if type(content := raw.get("content")) is list:
        return mark_in([*content, raw])
    return mark_in([raw]) if "cache_control" in raw else None


def _with_cache_mark(message: Message, mark: Json) -> Message | None:
    parts = None if message.raw["role"] == "function" else with_mark(message.raw.get("content"), mark)
    return replace(message, raw={**message.raw, "content": parts}) if parts else None


def _messages(request: Request) -> Iterator[Finding]:
    model = request.model
    takes_system = not model.family.name.startswith(("o1-mini", "o1-preview"))
    for message in request.messages:
        raw = message.raw or {}
        if type(raw.get("content")) is not str or "tool_calls" in raw:
            yield from _chat_message(message, raw, model)
        if not takes_system and message.is_system:
            problem = f"{model.name} takes no {message.role} message"
            yield error("system-role", problem, "Put its text in the first user message.", message)


def _one_system_message(request: Request) -> Iterator[Finding]:
    """Qwen's chat template, from 3.5 on, takes a system message only at the start."""
    if not _ONE_SYSTEM_MODELS.match(request.model.family.name):
        return
    first, *rest = request.steps
    later = [step for step in rest if step.head.is_system]
    # A note that joined the prompt would stay there for good, so it becomes the user's.
    notes = [step for step in later if step.head.raw is None]
    prompts = [step for step in later if step not in notes]
    problem = f"{request.model.name} takes one system message, at the start"
    fix = "Join them, as ctx trim does."
    for step in later:
        as_user = (Step((replace(step.head, role="user"),)),) if step in notes else ()
        yield error("system-role", problem, fix, step.head, Repair(step, as_user, "moved", problem))
    if prompts:
        heads = [step.head for step in (first, *prompts) if step.head.is_system]
        joined = Step((heads[0].edited(texts=("\n\n".join(head.text for head in heads),)),))
        repair = Repair(first, (joined,) if first.head.is_system else (joined, first), "repaired", problem)
        yield warning("system-role", "the system prompt belongs here", fix, first.head, repair)


def _meant_for_anthropic(request: Request) -> Iterator[Finding]:
    """A system message makes a body read as chat, though it may be the one mistake in an Anthropic request."""
    messages, body = request.messages, request.body
    if not request.model.name.lower().startswith("claude") or "max_tokens" not in body or body.get("tools"):
        return
    opens_with_prompt = messages[0].is_system and not note_kind(messages[0])
    if opens_with_prompt and anthropic.FORMAT.is_request(body) and not any(m.calls for m in messages):
        problem = "this is checked as OpenAI chat because of its system message, which Anthropic's own API refuses here"
        fix = "If it is meant for that API, pass --format anthropic."
        yield warning("system-role", problem, fix, messages[0])


def function_names(request: Request) -> Iterator[Finding]:
    defined = [(tool.name, None) for tool in request.transcript.envelope.tools]
    called = [(call.name, message) for message in request.messages for call in message.calls]
    for name, message in (*defined, *called):
        if not _FUNCTION_NAME.fullmatch(name):
            fix = "Use at most 64 letters, digits, _ and -."
            yield error("function-name", f"the function name {name[:80]!r} is not allowed", fix, message)


def _chat_message(message: Message, raw: Json, model: Model) -> Iterator[Finding]:
    content = raw.get("content")
    if isinstance(content, list) and any(isinstance(part, str) or "type" not in part for part in as_parts(content)):
        fix = 'Write it as {"type": "text", "text": "..."}, or pass --format bedrock if it is meant for Converse.'
        yield error("part-type", "a content part has no 'type'", fix, message)
    if message.role == "tool" and (content == [] or (content is None and raw.get("role") != "function")):
        yield error("empty-content", "the tool result has no content", 'Give it "content": "".', message, "on writing")
    elif message.calls and content == []:
        yield error("empty-content", "the list of content parts is empty", "Make it null.", message, "on writing")
    is_openai = model.provider == "openai"
    if raw.get("tool_calls") == [] and _needs_calls(model.name):
        fix = "Leave the field out, as ctx trim does."
        yield error("empty-calls", "'tool_calls' is empty", fix, message, "on writing")
    for call in (raw.get("tool_calls") or ()) if message.calls else ():
        function = call.get("function")
        if not call.get("id"):
            fix = "Give it one, and the same as its result's 'tool_call_id'."
            yield error("call-id", "a tool call has no 'id'", fix, message)
        elif is_openai and len(str(call["id"])) > _LONGEST_CALL_ID:
            problem = f"a tool call's id has more than {_LONGEST_CALL_ID} characters"
            fix = "Give the call and its result a shorter one."
            yield (warning if model.assumed else error)("call-id", problem, fix, message)
        if not call.get("custom") and not (function and isinstance(function.get("arguments"), str)):
            problem = "a tool call's 'function.arguments' is not a string"
            yield error("call-arguments", problem, "Encode the arguments as JSON text.", message)


def _reasoning_content(request: Request) -> Iterator[Finding]:
    """In thinking mode with tools, DeepSeek and Kimi need the reasoning behind earlier calls back."""
    body, model = request.body, request.model
    is_off = body.get("thinking") == {"type": "disabled"} or body.get("reasoning_effort") == "none"
    thinks = _THINKING_MODELS.match(model.family.name) and not is_off
    if not thinks or not request.transcript.envelope.tools or "/" in model.name:  # a router fills it in
        return
    for message in request.messages:
        if message.role == "assistant" and "reasoning_content" not in (message.raw or {}):
            problem = f"the reply lacks its 'reasoning_content', which {model.name} needs in thinking mode with tools"
            fix = 'Send it back as received, even if it is "", or turn thinking off.'
            yield (error if message.calls else warning)("reasoning-missing", problem, fix, message)


def _thought_signatures(request: Request) -> Iterator[Finding]:
    """Gemini 3 checks the first call of each reply since the last user message, as in its own format."""
    model = request.model
    if not model.name.lower().removeprefix("models/").startswith("gemini") or model.family.version < 3:
        return  # a router has its own place for the signatures
    for message in takewhile(lambda message: message.role != "user", reversed(request.messages)):
        first: Json | None = next(iter(message.raw.get("tool_calls") or ()), {}) if message.calls else None
        if first is not None and not (first.get("extra_content") or first.get("provider_specific_fields")):
            problem = f"the call has no signature in 'extra_content', which {model.name} needs in the current turn"
            yield error("thought-signature", problem, "Send the call back as received.", message)


ROLES = ("system", "developer", "user", "assistant", "tool", "function")
FORMAT = ApiFormat(
    name="openai-chat",
    title="OpenAI chat",
    api="chat",
    key="messages",
    recognise=_recognise,
    key_in=lambda body: "messages" if "messages" in body else None,
    read=read,
    reply=_reply,
    assemble=_assemble,
    rules=(
        TOOL_PAIRS,
        EMPTY_MESSAGES,
        Rule(_one_system_message, repairs="request"),
        ALTERNATION,
        known_roles(*ROLES),
        *map(Rule, (function_names, _messages, _reasoning_content, _thought_signatures, _meant_for_anthropic)),
    ),
    write=write,
    fields=_FIELDS,
    with_output_limit=with_limit,
    cache_mark=_cache_mark,
    with_cache_mark=_with_cache_mark,
)
