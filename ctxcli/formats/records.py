"""From a parsed record, or a list of messages or events, to a `Transcript`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import BROKEN_CHARACTER, whole_characters
from ctxcli.core.transcript import Json, LogFields, Message, Transcript, pair
from ctxcli.formats import exchanges
from ctxcli.formats.entries import USAGE_KEYS, Entries
from ctxcli.formats.envelopes import read_envelope
from ctxcli.formats.fields import Malformed, expect, identifier, kind_of, optional
from ctxcli.formats.format import Application
from ctxcli.formats.registry import API_FORMATS, FORMATS, api_format_of, body_of, entries_key, format_of, is_message
from ctxcli.formats.unsupported import refusal

_ID_KEYS = ("id", "conversation_id", "session_id", "custom_id", "uuid")
_BY_KEY = {api_format.key: api_format for api_format in API_FORMATS}
EXPECTED = 'Expected messages such as {"role": "user", "content": "..."}, or a record such as {"messages": [...]}.'
_USER_KEYS = ("user_id", "userId", "end_user", "safety_identifier", "user")
_HOLDERS = ("body", "request", "params", "kwargs", "metadata", "labels", "requestMetadata")


class NoMessages(CtxError):
    """An application's log in which nothing was said. Exports and session folders have such logs."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a value was read."""

    id: str  # for a conversation that names none
    path: str = ""
    line: int = 0
    lines: Sequence[int] = ()  # of each message


def read_value(value: Any, id: str = "conversation") -> Transcript:
    """One conversation from a list of message dicts, or from a record or request body, in any format."""
    try:
        value, mended = whole_characters(list(value) if isinstance(value, tuple) else value)
    except ValueError as error:
        raise CtxError(str(error)) from None
    transcript = read_record(value, Origin(id))
    return replace(transcript, warnings=(BROKEN_CHARACTER, *transcript.warnings)) if mended else transcript


def read_record(
    value: Any, origin: Origin, format: str | None = None, bills: Mapping[int, LogFields] | None = None
) -> Transcript:
    """With `bills`, a record's response is its last reply, and they say which earlier replies were paid for."""
    entries = Entries((), origin.lines, origin.path, origin.line)
    try:
        return _read(value, entries, origin, format, bills)
    except Malformed as fault:
        raise entries.error(fault) from None


def _read(
    value: Any, entries: Entries, origin: Origin, format: str | None, bills: Mapping[int, LogFields] | None
) -> Transcript:
    record: Json = value if isinstance(value, dict) else {}
    body = body_of(record)
    key = entries_key(body)
    entries.values = _entries_in(value, body, key, entries)
    name = format or format_of(entries.values, body, key, exchanges.response_of(record))
    reader, api_format = FORMATS[name], api_format_of(name)
    id, model = identifier(record, *_ID_KEYS), optional(body, api_format.model_key or "model", str)
    user, project, title = user_of(record), project_of(record), identifier(record, "title")
    shape: Literal["array", "record", "request"] = "record" if key else "array"
    agent, session = None, None
    if isinstance(reader, Application):
        converted = reader.convert(entries, body)
        contexts, id, model = [found for found in converted.contexts if found], id or converted.id, converted.model
        model = model or _last_model(contexts)
        user, project, title = converted.user or user, converted.project or project, converted.title or title
        agent, session = name if reader.is_agent else None, converted.session
        if not contexts:
            raise NoMessages("it holds no messages", entries.place)
        shape, record = "request", ({"model": model} if model else {}) | converted.settings
        body = record
    else:
        if refused := refusal(entries.values, entries.place):
            raise refused
        contexts = [with_copies_unbilled(reader.read(entries, body))]
        if not contexts[0]:
            raise CtxError("the conversation has no messages", entries.place, EXPECTED)
        if exchanges.is_exchange(record):
            if bills is not None:
                contexts = [exchanges.as_billed(contexts[0], bills, exchanges.reply_of(record, entries))]
            model = model or exchanges.model_of(record)
            record = body = api_format.request_body(
                {**exchanges.settings_of(record), **body, api_format.model_key or "model": model}, key
            )
            shape = "request"
        elif record:
            contexts = [with_usage_of_record(contexts[0], record, entries)]
        if shape != "request":
            contexts = split_at_compactions(contexts[0])
    try:
        envelope = read_envelope(body, api_format)
    except CtxError as error:
        raise Malformed(error.cause) from None
    *earlier, steps = map(pair, contexts)
    model = model or _last_model(contexts[-1:])
    warnings = tuple(entries.warnings.values()), tuple(entries.usage_warnings)
    return Transcript(
        id or origin.id,
        steps,
        envelope,
        model,
        origin.path,
        origin.line,
        name,
        shape,
        record,
        tuple(earlier),
        *warnings,
        user=user,
        project=project,
        own_title=title,
        agent=agent,
        session=session,
    )


def _entries_in(value: Any, body: Json, key: str | None, entries: Entries) -> Sequence[Any]:
    if isinstance(value, list):
        return value
    if key is None:
        if refused := refusal([value], entries.place):
            raise refused
        if is_message(value):
            raise CtxError("a lone message stands where a whole conversation is expected", entries.place, EXPECTED)
        raise CtxError(f"this is not a conversation, but {described(value)}", entries.place, EXPECTED)
    held, api_format = body.get(key, []), _BY_KEY.get(key)
    if lone := api_format and api_format.lone_entry(held):
        return [lone]
    if isinstance(held, dict | str) and not api_format:
        return [held] if isinstance(held, str) else list(held.values())
    return expect(held, list, repr(key))


def described(value: Any) -> str:
    if not isinstance(value, dict) or not value:
        return kind_of(value)
    keys = ", ".join(repr(str(key)[:30]) for key in list(value)[:4])
    return f"an object with the field{'s' * (len(value) > 1)} {keys}{', ...' * (len(value) > 4)}"


def _last_model(contexts: list[list[Message]]) -> str | None:
    return next((m.log.model for messages in reversed(contexts) for m in reversed(messages) if m.log.model), None)


def user_of(record: Mapping[str, Any]) -> str | None:
    """The end user's id, from a request's own field for it or from the log's fields around the request."""
    return _find(record, _USER_KEYS)


def users_named(record: Mapping[str, Any], depth: int = 2) -> set[str]:
    """Every id in the places where `user_of` looks."""
    holders = (inner for name in _HOLDERS if depth and isinstance(inner := record.get(name), dict))
    own = {found for key in _USER_KEYS if (found := identifier(record, key))}
    return own.union(*(users_named(inner, depth - 1) for inner in holders))


def project_of(record: Mapping[str, Any]) -> str | None:
    return _find(record, ("project", "project_name", "project_id", "projectId"))


def _find(record: Mapping[str, Any], keys: tuple[str, ...], depth: int = 2) -> str | None:
    if record.keys().isdisjoint(keys) and record.keys().isdisjoint(_HOLDERS):
        return None
    if found := identifier(record, *keys):
        return found
    for holder in _HOLDERS if depth else ():
        if isinstance(inner := record.get(holder), dict) and (found := _find(inner, keys, depth - 1)):
            return found
    return None


def with_copies_unbilled(messages: list[Message]) -> list[Message]:
    """A streamed reply can be logged several times under one id. Its first row is billed, with the final usage."""
    firsts: dict[str, int] = {}
    for position, message in enumerate(messages):
        if message.log.id is None or message.role != "assistant":
            continue
        first = firsts.setdefault(message.log.id, position)
        if first == position:
            continue
        if not _is_copy(message, messages[first], messages[position - 1]):
            firsts[message.log.id] = position
            continue
        usages = filter(None, (message.log.usage, messages[first].log.usage))
        final = max(usages, key=lambda usage: usage.output_tokens, default=None)
        messages[first], messages[position] = messages[first].with_log(usage=final), message.with_log(billed=False)
    return messages


def _is_copy(reply: Message, first: Message, before: Message) -> bool:
    """Some logs reuse an id for different replies."""
    if reply.log.usage and first.log.usage:
        return reply.log.usage.input_tokens == first.log.usage.input_tokens
    follows_itself = before.role == "assistant" and before.log.id == reply.log.id
    return follows_itself or (reply.texts, reply.calls) == (first.texts, first.calls)


def with_usage_of_record(messages: list[Message], record: Json, entries: Entries) -> list[Message]:
    """Usage beside several replies may be their sum or the last one's, so it is used only where there is one."""
    key = next((key for key in USAGE_KEYS if isinstance(record.get(key), dict)), None)
    if key is None or any(message.log.usage for message in messages) or not (usage := entries.usage(record, key)):
        return messages
    replies = [message for message in messages if message.role == "assistant" and message.log.billed]
    if replies == messages[-1:]:
        return [*messages[:-1], messages[-1].with_log(usage=usage)]
    entries.doubt_usage(
        f"{key!r} beside the messages does not say which reply it is for, so it is not used. "
        "Put it on that reply, or log the reply as 'response'."
    )
    return messages


def split_at_compactions(messages: list[Message]) -> list[list[Message]]:
    """The contexts that a request's compactions ended, then the live one. Each compaction is billed to the earlier."""
    at = next((index for index, message in enumerate(messages) if message.ties.leads and message.ties.unseen), None)
    if at is None:
        return [messages]
    prompt, contexts = messages[:at], [messages[:at]]
    for message in (*messages[at].ties.unseen, messages[at]):
        contexts[-1].append(message)
        if message.ties.leads:
            contexts.append([*prompt, message.with_log(billed=False, usage=None)])
    contexts[-1] += messages[at + 1 :]
    return contexts
