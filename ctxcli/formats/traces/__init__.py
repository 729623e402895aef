"""Tracing tools' exports. Each model call in them becomes a per-request record in the chat format."""

from typing import Any

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Json
from ctxcli.formats.apis import chat
from ctxcli.formats.entries import Converted, Entries
from ctxcli.formats.fields import Malformed
from ctxcli.formats.format import Application
from ctxcli.formats.traces import langfuse, otel
from ctxcli.formats.traces.calls import Span

_READERS = {"langfuse": langfuse, "otel": otel}


def trace_format(value: Any) -> str | None:
    """The name of the format, if this value is part of a trace."""
    readers = _READERS.items() if isinstance(value, dict) else ()
    return next((name for name, reader in readers if reader.is_trace(value)), None)


def read_spans(value: Any, place: str) -> tuple[str, list[Span]]:
    """The format and the spans of one top-level value of a trace export."""
    if not (name := trace_format(value)):
        raise CtxError("this is not a span or an observation, as the rest of the file is", place)
    try:
        return name, list(_READERS[name].spans(value))
    except (Malformed, RecursionError) as fault:
        raise CtxError(str(fault), place) from None


def _refuse(entries: Entries, record: Json) -> Converted:
    raise Malformed("a trace can hold many conversations, so it is read only from a file or standard input")


FORMATS = [Application(name, chat.FORMAT, _refuse, is_event=reader.is_trace) for name, reader in _READERS.items()]
