"""Logs with one record per request: each repeats the whole history, and adds the response with its usage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ctxcli.core.jsonio import loads
from ctxcli.core.transcript import Json, LogFields, Message
from ctxcli.formats.entries import USAGE_KEYS, Entries, latency_in, number
from ctxcli.formats.envelopes import asks_for_long_cache
from ctxcli.formats.fields import Malformed, child, children, identifier, optional
from ctxcli.formats.registry import API_FORMATS, body_of, entries_key
from ctxcli.formats.usage import as_requested

_STREAM_LINES = ("data:", "event:")


def is_exchange(record: Mapping[str, Any]) -> bool:
    """A dataset may repeat its last reply as a `response` of text or null, and is then no log of requests."""
    response = record.get("response", False)
    if not isinstance(response, str | list | None):
        return isinstance(response, dict)
    body = body_of(record)
    history = body.get(entries_key(body))
    last = history[-1] if isinstance(history, list) and history else None
    return not (isinstance(last, dict) and last.get("role", last.get("from")) in ("assistant", "model", "gpt"))


def _response(record: Json) -> Json:
    try:
        return _response_object(record["response"])
    except Malformed as fault:
        raise Malformed(f"in 'response': {fault}") from None


def response_of(record: Json) -> Json:
    """Empty for a record that is no exchange."""
    return _response(record) if is_exchange(record) else {}


def settings_of(record: Json) -> Json:
    """Request fields that LiteLLM's callers log apart from the messages."""
    return child(record, "kwargs")


def model_of(record: Json) -> str | None:
    response = _response(record)
    named = optional(response, "model", str) or optional(response, "modelVersion", str)
    return named or optional(record, "model", str) or optional(settings_of(record), "model", str)


def reply_of(record: Json, entries: Entries) -> Message | None:
    """The response as a billed message. A request that failed has none."""
    response = _response(record)
    blank = Entries((), path=entries.path, first_line=entries.line)
    try:
        reply = next(filter(None, (api_format.reply(response, blank) for api_format in API_FORMATS)), None)
    except Malformed as fault:
        raise Malformed(f"in 'response': {fault}") from None
    model = model_of(record)
    named = {"model": model or body_of(record).get("model")}
    usage = entries.usage(response | named, *USAGE_KEYS) or entries.usage(record | named, *USAGE_KEYS)
    if reply is None and usage is None:
        return None
    usage = usage and as_requested(usage, record, body_of(record), response)
    if usage and usage.cache_write and not usage.cache_write_long and asks_for_long_cache(body_of(record)):
        stated = str([holder.get(key) for holder in (response, record) for key in USAGE_KEYS])
        if "5m" not in stated:  # usage that names no lifetime was written for the one that the request asked for
            usage = replace(usage, cache_write=0, cache_write_long=usage.cache_write)
    if usage and (cost := number(record, "cost") or number(record, "response_cost") or number(record, "spend")):
        usage = replace(usage, billed_usd=cost)
    id = identifier(response, "id", "responseId")
    if usage and str(record.get("cache_hit")).lower() == "true":  # LiteLLM repeated a response, with its id and usage
        usage, id = replace(usage, free=True, billed_usd=0.0), identifier(record, "id", "request_id")
    times = ((record, "timestamp"), (response, "created"), (response, "created_at"), (response, "createTime"))
    log = LogFields(
        id=id,
        timestamp=next(filter(None, (entries.timestamp(holder, key) for holder, key in times)), None),
        model=model,
        usage=usage,
        sent_tokens=int(number(record, "sent_tokens") or 0) or None,
        latency=latency_in(record) or (reply.log.latency if reply else None),
        agent=identifier(record, "agent", "agent_name"),
    )
    return replace(reply or Message("assistant", line=entries.line), log=log)


def as_billed(history: Sequence[Message], bills: Mapping[int, LogFields], reply: Message | None) -> list[Message]:
    """The history and its reply. An earlier reply was paid for only if its own record, in `bills`, was found."""
    messages = [
        replace(message, log=bills.get(position) or replace(message.log, billed=False, usage=None))
        if message.role == "assistant"
        else message
        for position, message in enumerate(history)
    ]
    return [*messages, replace(reply, log=bills.get(len(history), reply.log))] if reply else messages


def _response_object(logged: Any) -> Json:
    """A logged response as its API's object, whether it was kept as that, as text or as a stream. Empty if none."""
    if isinstance(logged, str):
        logged = _decoded(logged)
    if isinstance(logged, dict):
        return logged["body"] if isinstance(logged.get("body"), dict) else logged
    if not logged:
        return {}
    if isinstance(logged, str):
        return {"content": logged}
    if all(isinstance(chunk, str) for chunk in logged):
        return _response_object("".join(logged))
    return _assembled(children({"response": logged}, "response"))


def _decoded(text: str) -> Any:
    """A model can itself answer in JSON, so only what has an API's own fields is taken for more than text."""
    value: Any
    try:
        if text.lstrip().startswith(_STREAM_LINES):
            payloads = (line.removeprefix("data:").strip() for line in text.split("\n") if line.startswith("data:"))
            value = [loads(payload) for payload in payloads if payload != "[DONE]"]
        else:
            value = loads(text) if text.lstrip().startswith(("{", "[")) else None
    except ValueError:
        return text
    return value if any(map(_is_from_an_api, value if isinstance(value, list) else [value])) else text


def _is_from_an_api(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    for key, holders in (("choices", ("message", "delta")), ("candidates", ("content",))):
        if isinstance(listed := value.get(key), list) and listed and isinstance(listed[0], dict):
            return any(isinstance(listed[0].get(holder), dict) for holder in holders)
    failed = isinstance(value.get("error"), dict) and "message" in value["error"]
    streamed = value.get("type") in ("message_start", "response.created", "response.completed")
    return failed or streamed or value.get("role") == "assistant" or value.get("object") == "response"


def _assembled(chunks: list[Json]) -> Json:
    if response := next(filter(None, (api_format.assemble(chunks) for api_format in API_FORMATS)), None):
        return response
    are_items = any("role" in chunk or "call_id" in chunk for chunk in chunks)
    return {"output" if are_items else "content": chunks}
