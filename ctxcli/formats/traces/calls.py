"""What all traces share: finding each model call once among nested spans, and writing it as a per-request record."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from ctxcli.core.transcript import Json
from ctxcli.formats.as_chat import chat_messages, chat_tools, is_message, is_part, merged_replies
from ctxcli.formats.fields import decoded, first, json_text, listed

_DEEPEST = 200  # ancestors looked at, which also ends a loop of parents


@dataclass(frozen=True, slots=True)
class Span:
    trace: str
    id: str
    parent: str | None = None
    start: float | None = None  # seconds since the epoch
    labels: Json = field(default_factory=dict)  # conversation_id, user_id, project and agent; its children share them
    call: Json | None = None  # from `model_call`, if this span is one
    is_tool: bool = False  # the calls below it are another agent's, and not copies of a call above it


def model_call(sent: Any, received: Any, system: Any = None, tools: Any = None, **facts: Any) -> Json:
    """A call's messages, tools and reply as chat, from any framework's shapes, and any facts that are known of it."""
    request, response = decoded(sent), decoded(received)
    settings = first(request, "config")
    history = first(request, "messages", "contents", "input", "prompt") if not is_message(request) else None
    raw = _as_messages(history or request, history or sent)
    # LangChain's tracer lists the tools after the messages.
    defined = [item["content"] for item in raw if first(first(item, "content"), "type") == "function"]
    messages = chat_messages(item for item in raw if first(first(item, "content"), "type") != "function")
    system = system or first(request, "system", "instructions", "systemInstruction", "system_instruction")
    system = system or first(settings, "system_instruction") or first(response, "instructions")
    if system and not any(message["role"] in ("system", "developer") for message in messages[:1]):
        messages[:0] = chat_messages([{"role": "system", "content": first(system, "parts") or system}])
    tools = (
        tools or defined or first(request, "tools", "functions") or first(settings, "tools") or first(response, "tools")
    )
    found = {"messages": messages, "tools": chat_tools(tools), "reply": _reply(response, received), **facts}
    return {key: value for key, value in found.items() if value}


def _as_messages(value: Any, logged: Any) -> list[Any]:
    """People and models write JSON too, so what has no messages or parts in it is the text that was logged."""
    items = listed(value[0] if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list) else value)
    if any(is_message(item) or is_part(item) for item in items):
        return items
    return [logged if isinstance(logged, str) else json_text(logged)] if logged else []


def _reply(response: Any, logged: Any) -> Json | None:
    if choices := listed(first(response, "choices", "candidates")):
        choice = choices[0]
        response = first(choice, "message", "content") or {"role": "assistant", "content": first(choice, "text")}
    elif isinstance(response, dict) and not is_message(response) and not is_part(response):
        output, content = first(response, "output"), first(response, "content")
        if response.get("object") == "response" or is_message(first(output, "message")):
            response = first(output, "message") or output or {"role": "assistant"}
        elif is_message(content):
            response = content
        elif "tool_calls" in response or "toolCalls" in response:
            response = {**response, "role": "assistant"}
    items = _as_messages(response, logged)
    if all(is_message(item) and "finish_reason" in item for item in items):
        items = items[:1]  # the others are alternatives to it
    replies = [message for message in chat_messages(items, "assistant") if message["role"] == "assistant"]
    return merged_replies(replies) if replies else None


def chat_usage(
    input: int,
    output: int,
    read: int | None = None,
    written: int = 0,
    reasoning: int = 0,
    total: int = 0,
    written_long: int = 0,
) -> Json | None:
    """The input includes the cache, unless it is too small to: some tracers copy Anthropic's figure as it is.

    `read` is None where the trace does not say.
    """
    is_silent, read = read is None and not written, read or 0
    input += read + written if read + written > input or total == input + read + written + output else 0
    cache = {"cached_tokens": read, "cache_write_tokens": written, "ephemeral_1h_input_tokens": written_long}
    usage = {
        "prompt_tokens": input,
        "completion_tokens": output,
        "total_tokens": total,
        "prompt_tokens_details": {} if is_silent else cache,
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }
    return usage if input else None


def count(value: Any) -> int:
    """A number of tokens, which traces also write as text. Anything else is none."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 16:
        return int(value)
    return int(value) if type(value) in (int, float) and 0 < value < 2**53 else 0


def records(spans: Sequence[Span]) -> Iterator[tuple[Span, Json]]:
    """A record for each model call in one trace, oldest first.

    Several layers of a program can each report the same call. The innermost counts, and the others fill its gaps.
    """
    by_id = {span.id: span for span in spans}
    calls = [(span, _ancestors(span, by_id)) for span in spans if span.call is not None]
    wrapping = {wrapper.id for _, ancestors in calls for wrapper in _wrappers(ancestors)}
    innermost = [(span, ancestors) for span, ancestors in calls if span.id not in wrapping]
    shared = Counter(wrapper.id for _, ancestors in innermost for wrapper in _wrappers(ancestors))
    of_trace = {key: value for span in reversed(spans) for key, value in span.labels.items() if value}
    of_trace.pop("agent", None)  # one trace can have several
    for span, ancestors in sorted(innermost, key=lambda found: found[0].start or 0):
        call, labels = dict(span.call or {}), dict(of_trace)
        for wrapper in _wrappers(ancestors):
            call = (wrapper.call or {}) | call if shared[wrapper.id] == 1 else call
        for holder in (*reversed(ancestors), span):
            labels |= {key: value for key, value in holder.labels.items() if value}
        yield span, _record(span, call, labels)


def _ancestors(span: Span, by_id: dict[str, Span]) -> list[Span]:
    found: list[Span] = []
    parent = span.parent
    while parent in by_id and parent and parent != span.id and len(found) < _DEEPEST:
        found.append(by_id[parent])
        parent = found[-1].parent
    return found


def _wrappers(ancestors: list[Span]) -> list[Span]:
    return [span for span in takewhile(lambda span: not span.is_tool, ancestors) if span.call is not None]


def _record(span: Span, call: Json, labels: Json) -> Json:
    response: Json = {key: call[key] for key in ("model", "usage", "service_tier") if key in call}
    if "reply" in call:
        response["choices"] = [{"message": call["reply"]}]
    if "messages" not in call:  # most tracers leave the text out unless asked, and then only an id links two calls
        labels = {"conversation_id": span.trace, **labels}
    return {
        **{key: call[key] for key in ("model", "tools", "latency", "cost") if key in call},
        **labels,
        "messages": call.get("messages", [{"role": "user", "content": ""}]),
        "timestamp": span.start,
        "response": {"id": call.get("id") or f"{span.trace}/{span.id}", **response},
    }
