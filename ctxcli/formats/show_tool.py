"""The definition of the tool with which a model asks for the original of a masked or cut result."""

from ctxcli.core import lazy
from ctxcli.core.errors import unknown_name
from ctxcli.core.transcript import Json, Message

_NAME = "ctx_show"  # a client may put the name of its server before this
_NAMED = lazy.pattern(rf"{_NAME}\b")
_LISTED = lazy.pattern(rf"(?m){_NAME}\r?$")
_DESCRIPTION = (
    "Returns the full original behind a ref: in a [ctx masked ...], [ctx cut ...] or [ctx summary] text. Use it when "
    "you need the part that is left out. It returns the text as it was then, so read a file again if it may have "
    "changed."
)


def is_show_tool(name: object) -> bool:
    return isinstance(name, str) and name.endswith(_NAME)


def offers_show_tool(message: Message) -> bool:
    """Whether this message defines the tool, as Codex does, or lists it among deferred ones, as Claude Code does."""
    if message.opaque and message.role != "assistant" and any(map(_NAMED.search, message.opaque)):
        return True
    from_client = (text for text in message.texts if message.is_system or text.startswith("<system-reminder>"))
    return any(_NAME in text and _LISTED.search(text) for text in from_client)


def show_tool_for(api: str) -> Json:
    ref = {"type": "string", "description": "The eight hex digits after ref: in the marker."}
    schema = {"type": "object", "properties": {"ref": ref}, "required": ["ref"]}
    tool = {"name": _NAME, "description": _DESCRIPTION}
    shapes: dict[str, Json] = {
        "chat": {"type": "function", "function": {**tool, "parameters": schema}},
        "responses": {"type": "function", **tool, "parameters": schema, "strict": False},
        "anthropic": {**tool, "input_schema": schema},
        "gemini": {"functionDeclarations": [{**tool, "parameters": schema}]},
        "bedrock": {"toolSpec": {**tool, "inputSchema": {"json": schema}}},
    }
    if api not in shapes:
        raise unknown_name("API", str(api), shapes)
    return shapes[api]
