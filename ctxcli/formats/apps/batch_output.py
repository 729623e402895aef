"""The results file of OpenAI's, Anthropic's or Gemini's Batch API: one response to a line, without its request."""

from ctxcli.core.transcript import Json
from ctxcli.formats.apis import chat
from ctxcli.formats.as_chat import call_message, logged
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import child, identifier
from ctxcli.formats.format import Application

_FIELDS = {"id", "custom_id", "key", "response", "result", "error"}


def convert(entries: Entries, record: Json) -> Converted:
    from ctxcli.formats.exchanges import reply_of  # it asks every format, this one included

    id = identifier(record, "custom_id", "key")
    response = child(record, "response") or child(child(record, "result"), "message")
    if not (reply := reply_of({"custom_id": id, "response": response}, entries)):
        return Converted([])
    calls = [(call.id, call.name, call.arguments) for call in reply.calls]
    wire = call_message(reply.text, calls) if calls else {"role": "assistant", "content": reply.text}
    return Converted([[logged(wire, entries, reply.log)]], id=id)


def key_in(record: Json) -> str | None:
    if not record.keys() <= _FIELDS or not any(
        isinstance(record.get(key), dict) for key in ("response", "result", "error")
    ):
        return None
    return next((key for key in ("custom_id", "key") if isinstance(record.get(key), str)), None)


FORMAT = Application("batch-output", chat.FORMAT, convert, key_in=key_in)
