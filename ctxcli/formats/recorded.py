"""Reads only what was billed from a Claude Code or Codex log, several times faster than reading its conversation.

Every line is still checked to be JSON. Whatever is unusual is left to the full readers, with which this must agree.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from io import BufferedReader
from itertools import chain
from typing import Annotated, Any, BinaryIO, Literal, cast

from msgspec import Meta, Raw, Struct, ValidationError
from msgspec.json import Decoder, decode

from ctxcli.core.usage import Usage
from ctxcli.formats.apps import codex
from ctxcli.formats.apps.history import BilledIds
from ctxcli.formats.timestamps import read_timestamp
from ctxcli.formats.usage import read_usage

_CHUNK, _LONGEST_LINE = 1 << 18, 1 << 26

Chunk = bytes | memoryview


class Tokens(Struct, gc=False):
    """A usage that is only tokens at standard rates. It is many times quicker to make than a `Usage`."""

    plain_input: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    output_tokens: int


class Response(Struct, gc=False):
    id: str | None
    model: str
    at: float
    usage: Usage | Tokens


@dataclass
class RecordedLog:
    id: str | None = None
    project: str | None = None
    model: str | None = None
    responses: list[Response] = field(default_factory=list)
    billed: BilledIds = field(default_factory=lambda: BilledIds(set()))


def read_recorded(head: bytes, stream: BinaryIO, format: str) -> RecordedLog | None:
    """The bills in a log of this format, or None where only the full reader can say what they are.

    `head` is the whole lines that have been read from `stream` already.
    """
    chunks = chain([head], _whole_lines(stream))
    try:
        log = _claude_code(chunks) if format == "claude-code" else _codex(chunks)
    except (ValueError, RecursionError):  # msgspec's errors among them
        return None
    return log if log.responses else None


def _whole_lines(stream: BinaryIO) -> Iterator[Chunk]:
    """Each chunk is overwritten by the next, since fresh memory for each would take longer than reading it."""
    buffer = bytearray(_CHUNK)
    while size := cast(BufferedReader, stream).readinto(buffer):
        end = buffer.rfind(b"\n", 0, size) + 1
        yield memoryview(buffer)[:end]
        yield bytes(buffer[end:size]) + stream.readline(_LONGEST_LINE)


def _usage(raw: Any) -> Usage | None:
    faults: list[str] = []
    usage = read_usage(raw, faults)
    if faults:
        raise ValueError(faults[0])
    return usage


def _response(id: str | None, model: str | None, timestamp: str | None, usage: Usage | Tokens | None) -> Response:
    if not (model and timestamp and usage):
        raise ValueError("a part of the bill is missing")
    in_utc = timestamp.endswith("Z")  # as both write it, and read far faster without trying other spellings
    return Response(
        id, model, datetime.fromisoformat(timestamp).timestamp() if in_utc else read_timestamp(timestamp), usage
    )


_Count = Annotated[int, Meta(ge=0, lt=2**53)]


class _Lifetimes(Struct, gc=False, forbid_unknown_fields=True):
    ephemeral_5m_input_tokens: _Count = 0
    ephemeral_1h_input_tokens: _Count = 0


class _PlainUsage(Struct, gc=False, forbid_unknown_fields=True):
    """What nearly all of Claude Code's usage looks like: tokens at standard rates, and nothing else."""

    input_tokens: Annotated[int, Meta(gt=0, lt=2**53)]
    cache_read_input_tokens: _Count
    cache_creation_input_tokens: _Count
    output_tokens: _Count
    cache_creation: _Lifetimes | None = None
    server_tool_use: dict[str, Literal[0]] | None = None
    service_tier: Literal["standard"] | None = None
    speed: Literal["standard"] | None = None
    inference_geo: Literal["", "global", "not_available"] | None = None
    iterations: Annotated[list[Raw], Meta(max_length=1)] | None = None


_PLAIN_USAGE = Decoder(_PlainUsage)


def _claude_usage(raw: Raw) -> Usage | Tokens | None:
    try:
        plain = _PLAIN_USAGE.decode(raw)
    except ValidationError:
        return _usage(decode(raw))
    write, long = plain.cache_creation_input_tokens, 0
    if lifetimes := plain.cache_creation:
        write = write or lifetimes.ephemeral_5m_input_tokens + lifetimes.ephemeral_1h_input_tokens
        long = min(write, lifetimes.ephemeral_1h_input_tokens)
    return Tokens(plain.input_tokens, plain.cache_read_input_tokens, write - long, long, plain.output_tokens)


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    usage: Raw = Raw(b"null")


class _ClaudeEvent(Struct, gc=False, rename="camel"):
    type: str | None = None
    uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    cwd: str | None = None
    timestamp: str | None = None
    is_sidechain: bool | None = None
    is_api_error_message: bool | None = None
    message: _Message | None = None


_CLAUDE_EVENTS = Decoder(_ClaudeEvent)


def _claude_code(chunks: Iterator[Chunk]) -> RecordedLog:
    log, session, agent, folder, has_own = RecordedLog(), None, None, None, False
    seen: set[tuple[bool, str]] = set()
    threads: tuple[dict[object, Response], ...] = ({}, {})  # the main one, and subagents'
    for events in map(_CLAUDE_EVENTS.decode_lines, chunks):
        last: tuple[object, ...] = ()  # it points into the chunk
        session = next((event.session_id for event in reversed(events) if event.session_id), session)
        folder = folder or next((event.cwd for event in events if event.cwd), None)
        for event in events:
            agent = event.agent_id or agent
            if (kind := event.type) != "assistant" and kind != "user":
                continue
            if (message := event.message) is None:
                raise ValueError("an event has no message")
            aside = event.is_sidechain is True
            has_own = has_own or not (aside or event.is_api_error_message)
            if kind == "user":
                continue
            if message.id:
                log.billed.responses.add(message.id)
            if event.is_api_error_message or message.model == "<synthetic>" or (aside, event.uuid) in seen:
                continue
            if event.uuid:
                seen.add((aside, event.uuid))
            key = message.id or object()
            if last == (last := (aside, key, message.usage)):  # most lines of a response repeat its usage
                continue
            usage, thread = _claude_usage(message.usage), threads[aside]
            if (known := thread.get(key)) is None:
                thread[key] = _response(message.id, message.model, event.timestamp, usage)
            elif usage and usage.output_tokens >= known.usage.output_tokens:
                known.usage = usage
    for thread in reversed(threads):
        latest = 0.0
        for response in thread.values():
            latest = response.at = max(latest, response.at)  # a reply is never earlier than the one before it
            log.model = response.model
        log.responses += thread.values()
    log.id, log.project = session if has_own else agent and f"agent-{agent}", folder
    return log


class _Payload(Struct, gc=False):
    type: str | None = None
    id: str | None = None
    forked_from_id: str | None = None
    cwd: str | None = None
    model: str | None = None
    info: dict[str, Any] | None = None


class _CodexEvent(Struct, gc=False):
    type: str
    payload: _Payload
    timestamp: str | None = None


_CODEX_EVENTS = Decoder(_CodexEvent)


def _codex(chunks: Iterator[Chunk]) -> RecordedLog:
    log, total, billing = RecordedLog(), None, list[dict[str, Any]]()
    for event in (event for events in map(_CODEX_EVENTS.decode_lines, chunks) for event in events):
        payload = event.payload
        if event.type == "session_meta":
            log.id, log.project = log.id or payload.id, log.project or payload.cwd
            billing.append(
                {"type": event.type, "payload": {"id": payload.id, "forked_from_id": payload.forked_from_id}}
            )
        elif event.type == "turn_context":
            log.model, log.project = payload.model or log.model, log.project or payload.cwd
        elif event.type == "event_msg" and payload.type == "token_count" and (info := payload.info):
            billing.append({"payload": {"info": info}})
            before, total = total, info.get("total_token_usage") or total
            if (total != before or "total_token_usage" not in info) and (usage := _usage(info.get("last_token_usage"))):
                log.responses.append(_response(codex.bill_id(billing[-1]), log.model, event.timestamp, usage))
    log.billed = codex.billed_ids(billing)
    return log
