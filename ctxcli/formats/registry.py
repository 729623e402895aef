"""Every format, by the name that --format takes."""

from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.formats import traces
from ctxcli.formats.apis import ai_sdk, anthropic, bedrock, chat, gemini, pydantic_ai, responses, sharegpt
from ctxcli.formats.apps import (
    chatgpt,
    claude_ai,
    claude_code,
    codex,
    gemini_cli,
    langchain,
    preferences,
    swe_agent,
)
from ctxcli.formats.format import Application, Wire

# Applications are asked before the others. Of two formats that are equally sure, the earlier reads the conversation.
_ALL: tuple[Wire | Application, ...] = (
    chat.FORMAT,
    bedrock.FORMAT,
    ai_sdk.FORMAT,
    responses.FORMAT,
    anthropic.FORMAT,
    pydantic_ai.FORMAT,
    gemini.FORMAT,
    sharegpt.FORMAT,
    *traces.FORMATS,
    codex.FORMAT,
    gemini_cli.FORMAT,
    claude_code.FORMAT,
    chatgpt.FORMAT,
    claude_ai.FORMAT,
    langchain.FORMAT,
    swe_agent.FORMAT,
    preferences.FORMAT,
)
FORMATS = {format.name: format for format in _ALL}
WIRES = [format for format in _ALL if isinstance(format, Wire)]
APPLICATIONS = [format for format in _ALL if isinstance(format, Application)]
_SHORT_NAMES = {"openai": "openai-chat", "chat": "openai-chat", "responses": "openai-responses"}


def format_named(name: str) -> str:
    spelled = name.strip().lower().replace("_", "-")
    if (found := _SHORT_NAMES.get(spelled, spelled)) not in FORMATS:
        if spelled and (longer := [known for known in FORMATS if known.startswith(spelled)]):
            raise CtxError(f"unknown format {name!r}", hint=f"Did you mean {' or '.join(map(repr, longer))}?")
        raise unknown_name("format", name, FORMATS)
    return found


def wire_of(name: str) -> Wire:
    found = FORMATS[name]
    return found if isinstance(found, Wire) else found.wire
