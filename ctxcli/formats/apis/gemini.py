"""Gemini's generateContent, whose keys come in camelCase or snake_case."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ctxcli.core.transcript import SYNTHETIC, Call, Json, Message, Reasoning
from ctxcli.formats.content import UNMATCHED, Content, Unanswered, as_parts, part_table, synthetic_id
from ctxcli.formats.entries import Entries, refuse_stray_text
from ctxcli.formats.fields import (
    append_text,
    arguments_text,
    child,
    children,
    field_names,
    identifier,
    json_text,
    latest_fields,
    optional,
    required,
    role_of,
    without,
)
from ctxcli.formats.finding import (
    Finding,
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
    EMPTY_MESSAGES,
    known_roles,
    only_system,
    opening_reply,
    tool_pairs,
    user_turn_before,
)
from ctxcli.formats.turns import (
    Share,
    in_logged_order,
    linked,
    logged_turn,
    one_turn,
    parts_of,
    read_system,
    regrouped,
    with_distant_results,
)

SYSTEM = ("systemInstruction", "system_instruction")
CALL = ("functionCall", "function_call")
RESPONSE = ("functionResponse", "function_response")
SIGNATURE = ("thoughtSignature", "thought_signature")
_CODE, _CODE_RESULT = ("executableCode", "executable_code"), ("codeExecutionResult", "code_execution_result")
_MESSAGE_KEYS = frozenset({"role", "parts"})
_FIELDS = field_names(
    "model contents config tools toolConfig tool_config safetySettings safety_settings systemInstruction labels "
    "system_instruction generationConfig generation_config cachedContent cached_content"
)

PARTS = part_table(  # a part's fields, as `plain_name` spells them
    {
        "text": "text",
        "media": "inlinedata filedata",
        "call": "functioncall",
        "result": "functionresponse",
        "hosted_call": "executablecode toolcall",
        "hosted_result": "codeexecutionresult toolresponse",
        "other": "audiotranscription",
        "detail": "thought thoughtsignature mediaresolution mediaprocessing partmetadata videometadata speechmetadata "
        "documentmetadata spreadsheetmetadata audiometadata imagemetadata",
    }
)


def _recognise(sample: Sample) -> Match:
    is_turn = "parts" in sample.first and "content" not in sample.first
    return Match.CERTAIN if sample.key == "contents" or is_turn else Match.NO


def _lone_entry(contents: Any) -> Json | None:
    """The SDK takes one turn, or only its parts or its text, in place of a list of turns."""
    parts = contents if isinstance(contents, list) else [contents]
    if parts and all(isinstance(part, str) or _is_part(part) for part in parts):
        return {"role": "user", "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}
    return contents if isinstance(contents, dict) else None


def _is_part(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and PARTS.get(plain_name(*value)) in ("text", "media")


def plain_name(key: object) -> str:
    return str(key).replace("_", "").lower()


def _settings(body: Json) -> Json:
    """The SDK's own call has everything but the model and the contents under `config`."""
    return {**child(body, "config"), **body}


def _continues(body: Json) -> bool:
    return key_in(_settings(body), ("cachedContent", "cached_content")) is not None


def key_in(raw: Any, spellings: tuple[str, str]) -> str | None:
    """Whichever spelling of a key this object uses."""
    return next((key for key in spellings if raw.get(key) is not None), None) if isinstance(raw, dict) else None


def _parts(holder: Any) -> list[Any]:
    parts = holder.get("parts") if isinstance(holder, dict) else holder
    return [parts] if isinstance(parts, dict) else as_parts(parts, "'parts'")


def read(entries: Entries, body: Json) -> list[Message]:
    settings = _settings(body)
    key = key_in(settings, SYSTEM)
    messages = read_system(_parts(settings[key]), repr(key), entries.line) if key else []
    waiting = Unanswered()
    for turn in entries:
        messages += _read_turn(turn, entries, waiting)
        if len(messages) > 1 and messages[-1].opaque and _opens_with_code_result(messages[-1]):
            messages[-2:] = [linked(message, f"code {len(messages)}") for message in messages[-2:]]
        if messages[-1].role == "assistant":
            waiting = Unanswered(messages[-1].calls)
    running: dict[str | None, str | None] = {}  # a response with no id that follows an interim one has its call
    for index, result in enumerate(messages):
        if result.call_id == UNMATCHED and result.name in running:
            result = messages[index] = replace(result, call_id=running.pop(result.name))
        if result.role == "tool" and _will_continue(result):
            running[result.name] = result.call_id
    return with_distant_results(messages, _continues(body), is_interim=_will_continue)


def _opens_with_code_result(message: Message) -> bool:
    """Code and its result need no ids, so a result that comes first answers the turn before."""
    first = next((part for part in blocks_of(message) if key_in(part, _CODE) or key_in(part, _CODE_RESULT)), None)
    return key_in(first, _CODE_RESULT) is not None


def _will_continue(result: Message) -> bool:
    part = result.raw.content
    return any(map(part[key_in(part, RESPONSE)].get, ("willContinue", "will_continue")))


def _read_turn(turn: Json, entries: Entries, waiting: Unanswered) -> list[Message]:
    role, log = role_of(turn) if turn.get("role") else "user", entries.log_fields(turn)
    refuse_stray_text(turn, "parts", _MESSAGE_KEYS)
    messages, rest, content = [], [], Content()
    for part in _parts(turn):
        if role in ("user", "tool") and (key := key_in(part, RESPONSE)):
            answer = required(part, key, dict)
            name = required(answer, "name", str)
            result = Content([_result_text(answer.get("response"))]).add(children(answer, "parts"))
            call_id = waiting.claim(name, identifier(answer, "id"))
            messages.append(result.message("tool", Share(turn, part), entries.line, log, call_id, name))
            continue
        rest.append(part)
        if role == "assistant" and (key := key_in(part, CALL)):
            call = required(part, key, dict)
            name = required(call, "name", str)
            call_id = identifier(call, "id") or synthetic_id(name, len(content.calls))
            content.calls.append(Call(call_id, name, arguments_text(call.get("args"))))
        else:
            _add_part(part, content)
        if key := key_in(part, SIGNATURE):
            content.reasoning.append(Reasoning("", len(optional(part, key, str) or "")))
    if rest or not messages:
        messages.append(content.message("user" if role == "tool" else role, Share(turn, rest), entries.line, log))
    return one_turn(messages)


def _add_part(part: Any, content: Content) -> None:
    if not isinstance(part, dict) or part.get("text") is not None:
        content.add_part(part)
        return
    held = {plain_name(key): value for key, value in part.items() if value is not None}
    kinds = {key: PARTS.get(key, "anchored") for key in held}
    if {"text", "media", "call", "result", "other"}.intersection(kinds.values()) or part.get("thought"):
        content.add_part(part)
    elif served := [key for key, kind in kinds.items() if kind in ("hosted_call", "hosted_result")]:
        content.add_opaque(without(part, *SIGNATURE)).link(*(child(held, key).get("id") for key in sorted(served)))
    elif "anchored" in kinds.values():
        content.add_anchored(without(part, *SIGNATURE))


def _reply(response: Json, entries: Entries) -> Message | None:
    candidates = children(response, "candidates")
    if not candidates:
        return None
    return _read_turn({**child(candidates[0], "content"), "role": "model"}, entries, Unanswered())[-1]


def _text_key(response: object) -> str | None:
    """A result must be an object, so plain text comes wrapped in one key."""
    if isinstance(response, dict) and len(response) == 1:
        return next((key for key, value in response.items() if isinstance(value, str)), None)
    return None


def _result_text(response: Any) -> str:
    key = _text_key(response)
    return json_text(response) if key is None else response[key]


def _assemble(chunks: list[Json]) -> Json | None:
    if "candidates" not in (latest := latest_fields(chunks)):
        return None
    parts: list[Json] = []
    candidates = [candidate for chunk in chunks for candidate in children(chunk, "candidates")[:1]]
    grounding = latest_fields(
        [child(one, key) for one in candidates for key in ("groundingMetadata", "grounding_metadata")]
    )
    for candidate in candidates:
        for part in children(child(candidate, "content"), "parts"):
            if parts and part.keys() == parts[-1].keys() == {"text"}:
                append_text(parts[-1], part, "text")
            else:
                parts.append(dict(part))
    return {**latest, "candidates": [{"content": {"parts": parts}, "groundingMetadata": grounding}]}


def write(messages: Sequence[Message], body: Json, style: Style) -> Json:
    prompt = [] if style.bare else [message for message in messages if message.is_system]
    inline = [message for message in messages if style.bare or not message.is_system]
    holder = body["config"] if child(body, "config") and not key_in(body, SYSTEM) else body
    key = key_in(holder, SYSTEM) or SYSTEM[holder is not body]
    logged, written = holder.get(key), {}
    parts = [part for message in prompt for part in parts_of(message, None)]
    if parts != [{"text": part} if isinstance(part, str) else part for part in _parts(logged) if part != ""]:
        written[key] = {**(logged if isinstance(logged, dict) else {}), "parts": parts} if parts else None
        written = written if holder is body else {"config": holder | written}
    turns = [_turn(group, style) for group in regrouped(inline, as_logged=True)]
    is_as_given = not style.bare and turns == [_lone_entry(body.get(style.key))]
    return {**written, style.key: body[style.key] if is_as_given else turns}


def _turn(group: list[Message], style: Style) -> Json:
    logged, first = logged_turn(group), group[0]
    wire = style.cleaned(logged, _MESSAGE_KEYS)
    if not logged or (logged.get("role") and logged["role"] != "function"):
        wire["role"] = "model" if first.role == "assistant" else "system" if first.is_system else "user"
    parts = [part for message in group for part in ([_result(message)] if message.role == "tool" else _said(message))]
    given = _parts(logged)
    return {**wire, "parts": logged["parts"] if given and in_logged_order(parts, given) == given else parts}


def _said(message: Message) -> list[Json]:
    parts = parts_of(message, None)
    if message.as_read.reasoning and not message.reasoning:
        return [unsigned for part in parts if (unsigned := without(part, *SIGNATURE))]
    return parts


def _result(message: Message) -> Json:
    if message.raw is None:
        named = {} if (message.call_id or SYNTHETIC).startswith(SYNTHETIC) else {"id": message.call_id}
        return {RESPONSE[0]: {**named, "name": message.name, "response": {"output": message.text}}}
    part: Json = message.raw.content
    if message.original is None:
        return part
    key = key_in(part, RESPONSE) or RESPONSE[0]
    answer = dict(part[key]) if message.media or not message.original.media else without(part[key], "parts")
    if message.texts != message.original.texts:
        answer["response"] = {_text_key(answer.get("response")) or "output": message.text}
    return {**part, key: answer}


def _with_output_limit(body: Json, limit: int) -> Json:
    key = next((key for key in ("generation_config", "config") if key in body), "generationConfig")
    settings = body[key] if isinstance(body.get(key), dict) else {}
    name = "max_output_tokens" if "max_output_tokens" in settings else "maxOutputTokens"
    return {**body, key: {**settings, name: limit}}


def _call_positions(request: Request) -> Iterator[Finding]:
    """A function call follows a user turn or a response. Two model turns in a row are often merged by the server."""
    before = None
    for step in (step for step in request.steps if not step.head.is_system):
        if step.head.calls and before in (None, "assistant"):
            repair = user_turn_before(step) if before is None or step in request.seams else None
            problem = "a function call must come straight after a user turn or a function response"
            yield (warning if before else error)(
                "call-position", problem, "Put a user turn before it.", step.head, repair
            )
        before = step.messages[-1].role


def _opening_text(request: Request) -> Iterator[Finding]:
    """An opening call breaks the stricter rule above."""
    return (found for found in opening_reply(request) if not (found.message and found.message.calls))


def _turn_contents(request: Request) -> Iterator[Finding]:
    for message in request.messages:
        if message.is_system and request.transcript.record and raw_entries_of(message):
            fix = "Move it to 'systemInstruction', as ctx trim does."
            yield error("system-role", "'contents' takes no system role", fix, message, "on writing")
        for part in blocks_of(message) if message.role == "tool" else ():
            if not isinstance(part[key_in(part, RESPONSE) or ""].get("response"), dict):
                problem = "a function's 'response' is not an object"
                yield error("result-shape", problem, 'Wrap it as {"output": ...}.', message)
        misplaced = RESPONSE if message.role == "assistant" else CALL
        for key in filter(None, (key_in(part, misplaced) for part in blocks_of(message))):
            problem = f"the {'model' if message.role == 'assistant' else 'user'} turn has a {key} part"
            yield error("block-role", problem, "Put calls in model turns, and responses in user turns.", message)
    for step in filter(has_split_results, request.steps):
        # Gemini asks for as many responses in the next turn as there were calls, but has been seen to merge turns.
        problem = "the responses to these calls are spread over several turns, which Gemini may refuse"
        yield warning("split-results", problem, "Put them all in the next turn.", step.head)


def _signatures(request: Request) -> Iterator[Finding]:
    """Only the calls since the last user message are checked, and only the first of each turn."""
    model = request.model
    for step in reversed(request.steps) if model.provider == "google" and model.family.version >= 3 else ():
        if step.head.role == "user":
            return
        first = next((part for part in blocks_of(step.head) if key_in(part, CALL)), None)
        if step.head.calls and not key_in(first, SIGNATURE):
            problem = f"the function call has no thoughtSignature, which {model.name} needs in the current turn"
            fix = "Send it back as received. For a call that Gemini did not make, use skip_thought_signature_validator."
            yield (warning if model.assumed else error)("thought-signature", problem, fix, step.head)


FORMAT = ApiFormat(
    name="gemini",
    title="Gemini",
    api="gemini",
    key="contents",
    recognise=_recognise,
    key_in=lambda body: "contents" if "contents" in body and "role" not in body else None,
    is_entry=lambda value: "parts" in value,
    read=read,
    lone_entry=_lone_entry,
    settings=_settings,
    continues=_continues,
    reply=_reply,
    assemble=_assemble,
    rules=(
        Rule(partial(tool_pairs, merges_replies=True), repairs="log"),
        EMPTY_MESSAGES,
        ALTERNATION,
        Rule(_call_positions, repairs="request"),
        Rule(_opening_text, repairs="request"),
        known_roles("user", "model", "function", "system"),
        Rule(only_system),
        Rule(_turn_contents),
        Rule(_signatures),
    ),
    hoists_system=True,
    write=write,
    fields=_FIELDS,
    model_key=None,
    with_output_limit=_with_output_limit,
)
