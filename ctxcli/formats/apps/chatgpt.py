"""ChatGPT's export: a tree of nodes, of which the path up from `current_node` is the conversation."""

from dataclasses import replace

from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.formats.apis import chat
from ctxcli.formats.apps.history import billed_once, branches
from ctxcli.formats.as_chat import call_message, logged, result_message
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import Malformed, child, identifier, optional, required, role_of
from ctxcli.formats.format import Application

_PROMPT_FIELDS = ("user_profile", "user_instructions", "model_set_context")
_NEVER_SENT = ("thoughts", "reasoning_recap")


def convert(entries: Entries, record: Json) -> Converted:
    parents, messages = {}, {}
    for raw, id in zip(entries, required(record, "mapping", dict), strict=False):
        parents[id], messages[id] = identifier(raw, "parent"), _message(child(raw, "message"), id, entries)
    current = identifier(record, "current_node")
    if current is not None and current not in parents:
        raise Malformed("'current_node' is not in 'mapping'")
    paths = ([message for id in path if (message := messages[id])] for path in branches(parents, current))
    return Converted(billed_once(_paired(path, entries) for path in paths))


def _paired(path: list[Message], entries: Entries) -> list[Message]:
    """Nodes have no call ids. A tool may answer in several nodes, or speak without being called."""
    messages: list[Message] = []
    answers: list[Message] = []
    for position, message in enumerate(path):
        if message.role != "tool":
            messages.append(message)
            continue
        answers.append(message)
        if position + 1 < len(path) and path[position + 1].role == "tool":
            continue
        first = answers[0]
        if not messages or not messages[-1].calls:
            call = call_message(None, [(first.call_id or "", first.name or "", "{}")])
            messages.append(logged(call, entries, LogFields(billed=False)))
        wire = result_message(messages[-1].calls[0].id, "\n".join(answer.text for answer in answers).strip())
        messages.append(logged(wire, entries, first.log))
        answers = []
    return messages


def _message(raw: Json, id: str, entries: Entries) -> Message | None:
    if not raw:
        return None
    author, content = child(raw, "author"), child(raw, "content")
    role, text, recipient = role_of(author), _text(content), optional(raw, "recipient", str) or "all"
    model = optional(child(raw, "metadata"), "model_slug", str)
    log = LogFields(id=id, timestamp=entries.timestamp(raw, "create_time"), model=model)
    call_id = f"call_{id.replace('-', '')[:32]}"
    if prompt := "\n\n".join(filter(None, (optional(content, key, str) for key in _PROMPT_FIELDS))):
        return logged({"role": "system", "content": prompt}, entries, log)
    if role == "tool":
        return replace(logged(result_message(call_id, text), entries, log), name=optional(author, "name", str))
    if role == "assistant" and recipient != "all":
        return logged(call_message(None, [(call_id, recipient, text)]), entries, log)
    if not text.strip() or content.get("content_type") in _NEVER_SENT:
        return None
    return logged({"role": role, "content": text}, entries, log)


def _text(content: Json) -> str:
    parts = optional(content, "parts", list) or [content.get(key) for key in ("text", "result")]
    return "\n".join(filter(None, map(_part_text, parts)))


def _part_text(part: object) -> str | None:
    """An export only points at its pictures and sounds, and no API can follow the pointer."""
    if not isinstance(part, dict):
        return part if isinstance(part, str) else None
    kind = (optional(part, "content_type", str) or "file").removesuffix("_asset_pointer")
    return optional(part, "text", str) or f"[{kind}]"


def key_in(record: Json) -> str | None:
    is_export = isinstance(record.get("mapping"), dict) and ("current_node" in record or "title" in record)
    return "mapping" if is_export else None


FORMAT = Application("chatgpt", chat.FORMAT, convert, key_in=key_in)
