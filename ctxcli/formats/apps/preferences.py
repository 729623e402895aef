"""Preference fine-tuning files, OpenAI's and TRL's. The conversation is the prompt with the preferred answer."""

from ctxcli.core.transcript import Json
from ctxcli.formats.apis import chat
from ctxcli.formats.content import as_parts
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child
from ctxcli.formats.format import Application

_OWN_FORMAT = {"messages", "conversations", "conversation"}  # such a record is printed as it is, with both answers


def key_in(record: Json) -> str | None:
    if "preferred_output" in record:
        return "preferred_output"
    if "chosen" not in record or "rejected" not in record or record.keys() & _OWN_FORMAT:
        return None
    return "chosen" if isinstance(record["chosen"], list) else "prompt" if "prompt" in record else None


def convert(entries: Entries, record: Json) -> Converted:
    request = child(record, "input") if "preferred_output" in record else {"messages": record.get("prompt")}
    prompt = _messages(request.get("messages"), "user")
    answer = _messages(record.get("preferred_output") or record.get("chosen"), "assistant")
    is_whole = len(answer) > 1 and isinstance(answer[0], dict) and answer[0].get("role") in ("system", "user")
    entries.values, entries.lines = answer if is_whole else prompt + answer, ()
    tools = request.get("tools") or record.get("tools")
    return Converted([chat.read(entries, {})], settings={"tools": tools} if isinstance(tools, list) else {})


def _messages(held: object, role: str) -> list[object]:
    return [{"role": role, "content": item} if isinstance(item, str) else item for item in as_parts(held, "a prompt")]


FORMAT = Application("preferences", chat.FORMAT, convert, key_in=key_in)
