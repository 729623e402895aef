"""Every format, by the name that --format takes, and which of them a JSON value is in."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from itertools import chain
from typing import Any, Literal

from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.core.transcript import Json
from ctxcli.formats import traces
from ctxcli.formats.format import ApiFormat, Application, Sample

# Each has a `FORMAT`. Applications are asked before APIs. Of two formats that are equally sure, the earlier is chosen.
_MODULES = (
    "apis.chat",
    "apis.bedrock",
    "apis.ai_sdk",
    "apis.responses",
    "apis.anthropic",
    "apis.pydantic_ai",
    "apis.gemini",
    "apis.sharegpt",
    "apps.codex",
    "apps.codex_exec",
    "apps.gemini_cli",
    "apps.qwen_code",
    "apps.agent_sdk",
    "apps.claude_code",
    "apps.cline",
    "apps.opencode",
    "apps.batch_output",
    "apps.chatgpt",
    "apps.claude_ai",
    "apps.langchain",
    "apps.swe_agent",
    "apps.preferences",
)
_ALL: list[ApiFormat | Application] = [
    *traces.FORMATS,
    *(import_module(f"{__package__}.{name}").FORMAT for name in _MODULES),
]
FORMATS = {format.name: format for format in _ALL}
API_FORMATS = [format for format in _ALL if isinstance(format, ApiFormat)]
APPLICATIONS = [format for format in _ALL if isinstance(format, Application)]
AGENTS = {application.name: application for application in APPLICATIONS if application.is_agent}
_SHORT_NAMES = {"openai": "openai-chat", "chat": "openai-chat", "responses": "openai-responses"}
Kind = Literal["record", "message", "event"]

_WRAPPERS = ("body", "request", "params")
_EVENTS_SAMPLED = 50
_KEYED_APPLICATIONS = [(format.name, format.key_in) for format in APPLICATIONS if format.key_in]
_KEYS_IN = [key_in for _, key_in in _KEYED_APPLICATIONS] + [
    api_format.key_in for api_format in API_FORMATS if api_format.key_in
]


def format_named(name: str) -> str:
    spelled = name.strip().lower().replace("_", "-")
    if (found := _SHORT_NAMES.get(spelled, spelled)) not in FORMATS:
        if spelled and (longer := [known for known in FORMATS if known.startswith(spelled)]):
            raise CtxError(f"unknown format {name!r}", hint=f"Did you mean {' or '.join(map(repr, longer))}?")
        raise unknown_name("format", name, FORMATS)
    return found


def api_format_of(name: str) -> ApiFormat:
    found = FORMATS[name]
    return found if isinstance(found, ApiFormat) else found.api_format


def body_key(record: Mapping[str, Any]) -> str | None:
    """The field that holds the request, in a Batch line or a proxy's log."""
    if record.keys().isdisjoint(_WRAPPERS) or entries_key(record):
        return None
    return next((key for key in _WRAPPERS if isinstance(record.get(key), dict) and entries_key(record[key])), None)


def body_of(record: Mapping[str, Any]) -> Any:
    key = body_key(record)
    return record[key] if key else record


def entries_key(body: Any) -> str | None:
    """The field that holds the conversation."""
    for key_in in _KEYS_IN:
        if key := key_in(body):
            return key
    return None


def kind_of_value(value: Any) -> Kind | None:
    """What a top-level value is. None if it is no part of any log."""
    if isinstance(value, list):
        return "record" if any(map(is_message, value[:8])) else None
    if not isinstance(value, dict):
        return None
    if event_format(value):
        return "event"
    return "record" if entries_key(body_of(value)) else "message" if is_message(value) else None


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or any(format.is_entry(value) for format in FORMATS.values()))


def event_format(value: Json) -> str | None:
    return next((application.name for application in APPLICATIONS if application.is_event(value)), None)


def agent_of(value: Any) -> Application | None:
    """The coding agent whose event or whole session this is."""
    agents = AGENTS.values() if isinstance(value, dict) else ()
    return next((agent for agent in agents if agent.is_event(value) or (agent.key_in and agent.key_in(value))), None)


def format_of(values: Sequence[Any], body: Any, key: str | None, response: Json | None = None) -> str:
    """The format of a conversation's entries, given the body around them, their field in it, and any response."""
    for name, key_in in _KEYED_APPLICATIONS if key else ():
        if key_in(body) == key:
            return name
    sample = Sample(values, body, key, response or {})
    if "role" not in sample.first or "type" in sample.first:  # else it is an API's message
        by_entry = (application.name for application in APPLICATIONS if application.is_entry(sample.first))
        events = () if "role" in sample.first else map(event_format, sample.entries[:_EVENTS_SAMPLED])
        if found := next(filter(None, chain(events, by_entry)), None):
            return found
    matches = [api_format.recognise(sample) for api_format in API_FORMATS]
    return API_FORMATS[matches.index(max(matches))].name
