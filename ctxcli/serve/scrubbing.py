"""Decides what of a request or a reply goes into the proxy's log: the fields that ctx reads, without secrets."""

from typing import Any, NamedTuple

from ctxcli import redaction
from ctxcli.core.transcript import Json
from ctxcli.formats.envelopes import SETTINGS
from ctxcli.formats.fields import field_names
from ctxcli.formats.records import project_of, user_of
from ctxcli.formats.usage import TERM_KEYS
from ctxcli.input.serve_log import HISTORY_FIELDS, PROMPT_FIELDS

# The fields that hold a conversation's text, in the order in which it is said.
_ANSWER_FIELDS = ("choices", "content", "output", "candidates")
TEXT_FIELDS = (*PROMPT_FIELDS, *HISTORY_FIELDS, *_ANSWER_FIELDS)
_REQUEST_FIELDS = (SETTINGS - {"config"}) | field_names(
    "model stream cache_control context_management previous_response_id conversation cachedContent cached_content"
)
_REPLY_FIELDS = frozenset(TERM_KEYS) | field_names(
    "id responseId object type role model modelVersion created created_at createTime status stop_reason stop_details "
    "usage usageMetadata"
)
_TOOL_FIELDS = field_names(
    "type name description strict defer_loading cache_control function custom format parameters input_schema "
    "functionDeclarations function_declarations"
)
_NOT_TEXT = field_names(
    "type role name id call_id tool_call_id tool_use_id item_id file_id signature thoughtSignature thought_signature "
    "encrypted_content encrypted_index data file_data media_type mimeType mime_type ttl"
)
_TOOL_TRAFFIC = field_names("tool_calls function_call functionCall functionResponse function_response")
_TOOL_TYPE_ENDINGS = ("tool_use", "tool_result", "_call", "_output")
_QUESTION_CHARS = 120


def request_fields(body: Json) -> Json:
    """The request without any field that counting, audit and replay do not read, since it could hold a key."""
    kept = {name: held for name, held in body.items() if name in _REQUEST_FIELDS or name in TEXT_FIELDS}
    if "tools" in kept:
        kept["tools"] = _tools(kept["tools"])
    owners = {name: found for name, found in (("user_id", user_of(body)), ("project", project_of(body))) if found}
    return kept | {"metadata": owners} if owners else kept


def reply_fields(body: Json) -> Json:
    """Likewise for a reply, which can repeat its request's tools and quote the key in an error."""
    return {name: held for name, held in body.items() if name in _REPLY_FIELDS or name in _ANSWER_FIELDS}


def _tools(tools: Any) -> list[Json]:
    """Of a tool that the provider runs only the kind is kept. Its settings hold addresses and credentials."""
    kept = []
    for tool in tools if isinstance(tools, list) else [tools]:
        if isinstance(tool, dict):
            known = {name: held for name, held in tool.items() if name in _TOOL_FIELDS}
            if "tools" in tool:
                known["tools"] = _tools(tool["tools"])
            kept.append(known or {name: {} for name in tool})
    return kept


class Earlier(NamedTuple):
    """What redacting a message needs to know of the messages before it."""

    question: str = ""  # the end of the last one, which may ask for a secret
    secrets: tuple[str, ...] = ()


class Redactor:
    """Redacts one message. Afterwards `earlier` is ready for the next.

    Tool calls and results lose only the user's `patterns` and the secrets that somebody said, so that
    `ctx show` still finds a file that merely mentions a password.
    """

    def __init__(self, earlier: Earlier, patterns: tuple[str, ...]) -> None:
        self.earlier, self._patterns = earlier, patterns

    def value(self, value: Any, is_said: bool = True) -> Any:
        if isinstance(value, str):
            return value if value.startswith("data:") and ";base64," in value[:100] else self._text(value, is_said)
        if isinstance(value, list):
            return [self.value(item, is_said) for item in value]
        if not isinstance(value, dict):
            return value
        if value.get("role") in ("tool", "function") or str(value.get("type")).endswith(_TOOL_TYPE_ENDINGS):
            is_said = False
        return {name: self._field(name, held, is_said, value) for name, held in value.items()}

    def _field(self, name: str, held: Any, is_said: bool, holder: Json) -> Any:
        if name in _NOT_TEXT and isinstance(held, str) and (name != "data" or holder.get("type") != "text"):
            return held
        if name == "tools" and holder.get("type") in ("additional_tools", "tool_search_output"):
            return _tools(held)
        return self.value(held, is_said and name not in _TOOL_TRAFFIC)

    def _text(self, text: str, is_said: bool) -> str:
        spans = redaction.pattern_spans(text, self._patterns)
        if is_said and text:
            spans += (found := redaction.secret_spans(text, self.earlier.question))
            secrets = redaction.distinctive([*(text[start:end] for start, end in found), *self.earlier.secrets])
            self.earlier = Earlier(text[-_QUESTION_CHARS:], tuple(secrets))
        return redaction.without(text, [*spans, *redaction.repeat_spans(text, list(self.earlier.secrets))])
