"""Every format, by the name that --format takes."""

from importlib import import_module

from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.formats import traces
from ctxcli.formats.format import ApiFormat, Application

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
