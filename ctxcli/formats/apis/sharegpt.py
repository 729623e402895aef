"""ShareGPT datasets. Calls have no ids, so an observation answers the call just before it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ctxcli.core.jsonio import loads
from ctxcli.core.transcript import Call, Json, Message, Role, Transcript
from ctxcli.formats.apis import chat
from ctxcli.formats.apis.responses import Instructions, read_instructions
from ctxcli.formats.as_chat import call_message, function_name, result_message
from ctxcli.formats.content import Unanswered, synthetic_id
from ctxcli.formats.entries import Entries
from ctxcli.formats.fields import arguments_text, optional, required, role_of
from ctxcli.formats.finding import Rule
from ctxcli.formats.format import ApiFormat, Match, Style
from ctxcli.formats.shared_rules import (
    EMPTY_MESSAGES,
    TOOL_PAIRS,
    alternation,
)

_SPEAKERS = {"system": "system", "developer": "system", "user": "human", "assistant": "gpt", "tool": "observation"}
_OWN_ROLES: dict[str, Role] = {"observation": "tool", "function_call": "assistant", "bing": "assistant"}
_OWN_ROLES |= {"function_response": "tool", "bard": "assistant"}


def read(entries: Entries, body: Json) -> list[Message]:
    messages = read_instructions(optional(body, "system", str), entries.line)
    for raw in entries:
        speaker, value = required(raw, "from", str).strip().lower(), required(raw, "value", str)
        role, log = _OWN_ROLES.get(speaker) or role_of(raw, "from"), entries.log_fields(raw)
        if speaker == "function_call":
            messages.append(Message(role, calls=(_call(value),), log=log, line=entries.line, raw=raw))
            continue
        call_id = Unanswered(messages[-1].calls if messages else ()).claim(None) if role == "tool" else None
        messages.append(Message(role, (value,), call_id=call_id, log=log, line=entries.line, raw=raw))
    return messages


def _call(value: str) -> Call:
    """Parallel calls get one observation between them, so they are read as one call, as is text that is not JSON."""
    try:
        call = loads(value)
    except ValueError:
        call = None
    if isinstance(call, dict) and isinstance(call.get("name"), str):
        return Call(synthetic_id(call["name"], 0), call["name"], arguments_text(call.get("arguments")))
    return Call(synthetic_id("functions", 0), "functions", value)


def write(messages: Sequence[Message], body: Json, style: Style) -> Json:
    written: Json = {"system": None} if body.get("system") else {}
    turns = []
    for message in messages:
        if isinstance(message.raw, Instructions) and not style.bare:
            written["system"] = message.text
        elif isinstance(message.raw, dict):
            turn = style.cleaned(message.raw, {"from", "value"})
            if turn["from"] != turn["from"].strip().lower():
                turn["from"] = "function_call" if message.calls else _SPEAKERS[message.role]
            turns.append({**turn, "value": message.text} if message.original and not message.calls else turn)
        else:
            turns.append({"from": _SPEAKERS[message.role], "value": message.text})
    return {**written, style.key: turns}


def _key_in(body: Mapping[str, Any]) -> str | None:
    keys = () if "role" in body else ("conversations", "conversation")
    return next((key for key in keys if isinstance(body.get(key), list)), None)


def _restate(transcript: Transcript, messages: list[Message], body: Json) -> tuple[ApiFormat, list[Message], Json]:
    return chat.FORMAT, _as_chat(messages), {**body, "tools": _chat_tools(transcript)}


def _as_chat(messages: Sequence[Message]) -> list[Message]:
    converted, call_id = [], ""
    for position, message in enumerate(messages):
        if message.calls:
            call, call_id = message.calls[0], f"call_{position}"
            raw = call_message(None, [(call_id, call.name, call.arguments)])
        elif message.role == "tool":
            raw = result_message(call_id, message.text)
        else:
            raw = {"role": message.role, "content": message.text}
        converted.append(replace(message, raw=raw, original=None))
    return converted


def _chat_tools(transcript: Transcript) -> list[Json] | None:
    functions = [
        {"name": function_name(tool.name), "description": tool.description}
        | ({"parameters": tool.parameters} if tool.parameters else {})
        for tool in transcript.envelope.tools
    ]
    return [{"type": "function", "function": function} for function in functions] or None


FORMAT = ApiFormat(
    name="sharegpt",
    title="ShareGPT",
    api="chat",
    key="conversations",
    recognise=lambda sample: Match.CERTAIN if "from" in sample.first and "role" not in sample.first else Match.NO,
    key_in=_key_in,
    is_entry=lambda value: "from" in value and "value" in value,
    read=read,
    rules=(TOOL_PAIRS, EMPTY_MESSAGES, Rule(partial(alternation, always=True), repairs="request")),
    write=write,
    fields=chat.FORMAT.fields,
    with_output_limit=chat.with_limit,
    restate=_restate,
)
