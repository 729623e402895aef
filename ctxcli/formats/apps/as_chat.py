"""Builds chat messages that the API accepts, out of what an export holds."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ctxcli.core.jsonio import loads
from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.formats.apis import chat
from ctxcli.formats.entries import Entries
from ctxcli.formats.fields import json_text


def function_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "tool"


def call_message(content: Any, calls: Iterable[tuple[str, str, str]]) -> Json:
    """`calls` are ids, names and arguments."""
    listed = [
        {"id": id, "type": "function", "function": {"name": function_name(name), "arguments": _as_object(arguments)}}
        for id, name, arguments in calls
    ]
    return {"role": "assistant", "content": content or None, "tool_calls": listed}


def _as_object(arguments: str) -> str:
    try:
        if isinstance(loads(arguments), dict):
            return arguments
    except ValueError:
        pass
    return json_text({"input": arguments})


def result_message(call_id: str, content: Any) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def logged(wire: Json, entries: Entries, log: LogFields) -> Message:
    return replace(chat.read_message(wire, entries), log=log)
