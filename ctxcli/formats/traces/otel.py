"""OpenTelemetry spans, with the attributes of the GenAI conventions, of OpenInference or of the AI SDK."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ctxcli.core.transcript import Json
from ctxcli.formats.fields import child, children, decoded, first, identifier, listed
from ctxcli.formats.timestamps import read_timestamp
from ctxcli.formats.traces.calls import Span, chat_usage, count, model_call

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_GROUPS = (*_RESOURCES, "scopeSpans", "scope_spans", "instrumentationLibrarySpans", "data", "spans")
_SPAN_IDS = ("spanId", "span_id", "spanID", "context.span_id")
_TRACE_IDS = ("traceId", "trace_id", "traceID", "context.trace_id")
_PARENT_IDS = ("parentSpanId", "parent_span_id", "parentSpanID", "parent_id", "parentId")
_NOT_CALLS = ("embed", "agent", "tool", "workflow", "retriev", "rerank")  # words in the names of other operations

_INPUT = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_USAGE = (  # in the order that `chat_usage` takes
    (*_INPUT, "ai.usage.inputTokens", "ai.usage.promptTokens"),
    (*_OUTPUT, "ai.usage.outputTokens", "ai.usage.completionTokens"),
    (
        *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        *("gen_ai.usage.details.cache_read_tokens", "llm.token_count.prompt_details.cache_read"),
        *("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
    ),
    (
        *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        *("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.details.cache_write_tokens"),
        *("llm.token_count.prompt_details.cache_write", "ai.usage.inputTokenDetails.cacheWriteTokens"),
    ),
    (
        *("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens", "llm.usage.reasoning_tokens"),
        *("llm.token_count.completion_details.reasoning", "ai.usage.reasoningTokens"),
    ),
    ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total", "ai.usage.totalTokens"),
)
_MODEL = ("gen_ai.response.model", "ai.response.model", "llm.model_name", "gen_ai.request.model", "ai.model.id")
_SENT = ("gen_ai.input.messages", "gen_ai.prompt", "ai.prompt.messages", "gcp.vertex.agent.llm_request")
_RECEIVED = ("gen_ai.output.messages", "gen_ai.completion", "gcp.vertex.agent.llm_response")
# Programs put these under prefixes of their own, such as ai.telemetry.metadata, so only a name's ending is compared.
_LABELS = {
    "conversation_id": ("conversation.id", "session.id", "session_id", "sessionId", "conversationId", "chatId"),
    "user_id": ("user.id", "user_id", "userId"),
    "project": ("openinference.project.name", "projectId", "service.name"),
    "agent": ("agent.name",),
}


def is_trace(value: Json) -> bool:
    """Whether this is a span, or any exporter's container of spans."""
    for _ in _GROUPS:
        if _is_span(value) or any(isinstance(value.get(key), list) for key in _RESOURCES[:2]):
            return True
        inner = first(value, *_GROUPS)
        if not (isinstance(inner, list) and isinstance(inner[0], dict)) or "messages" in value:
            break
        value = inner[0]
    return False


def _is_span(value: Json) -> bool:
    if "role" in value or "messages" in value or not ("name" in value or "operationName" in value):
        return False
    has_id = first(value, *_SPAN_IDS) or first(first(value, "spanContext", "context"), *_SPAN_IDS)
    return bool(has_id or ("traceId" in value and "attributes" in value))


def spans(value: Json, resource: Json | None = None, processes: Json | None = None) -> Iterator[Span]:
    resource = _attributes(first(value, "resource")) or resource or {}
    processes = child(value, "processes") or processes or {}
    if _is_span(value):
        process = first(value, "process") or processes.get(identifier(value, "processID") or "")
        yield _span(value, resource | {"service.name": first(process, "serviceName")} if process else resource)
        return
    for inner in (inner for key in _GROUPS for inner in children(value, key)):
        yield from spans(inner, resource, processes)


def _span(raw: Json, resource: Json) -> Span:
    attributes, ids = _attributes(raw), raw | child(raw, "spanContext") | child(raw, "context")
    parents = (raw, child(raw, "parentSpanContext"), *children(raw, "references")[:1])
    parent = identifier(raw, *_PARENT_IDS) or next(filter(None, (identifier(p, *_SPAN_IDS) for p in parents[1:])), None)
    start = seconds(first(raw, "startTimeUnixNano", "start_time_unix_nano", "startTime", "start_time", "timestamp"))
    end = seconds(first(raw, "endTimeUnixNano", "end_time_unix_nano", "endTime", "end_time"))
    latency = end - start if start and end else count(raw.get("duration")) / 1e6
    labels = {name: _label(resource | attributes, endings) for name, endings in _LABELS.items()}
    if str(labels["project"]).startswith("unknown_service"):
        del labels["project"]
    names = ("openinference.span.kind", "ai.operationId", "gen_ai.operation.name", "llm.request.type")
    operation = str(first(attributes, *names) or "").lower()
    call = _call(attributes, _events(raw), latency) if _may_be_call(operation, attributes) else None
    trace, id = identifier(ids, *_TRACE_IDS) or "", identifier(ids, *_SPAN_IDS, "id") or ""
    return Span(trace, id, parent, start, labels, call, is_tool="tool" in operation)


def _label(attributes: Json, endings: tuple[str, ...]) -> str | None:
    names = [name for name in attributes if name.endswith(endings)]
    return identifier(attributes, *(name for ending in endings for name in names if name.endswith(ending)))


def _may_be_call(operation: str, attributes: Json) -> bool:
    if "openinference.span.kind" in attributes:
        return operation == "llm"
    if "ai.operationId" in attributes:  # the spans around these repeat their usage, and need not be their parents
        return operation.endswith((".dogenerate", ".dostream"))
    is_about_a_model = first(attributes, *_MODEL, *_INPUT, "gen_ai.input.messages") is not None
    return is_about_a_model and not any(word in operation for word in _NOT_CALLS)


def _call(attributes: Json, events: list[tuple[str, Json]], latency: float) -> Json | None:
    attributes = {key: value for _, held in events for key, value in held.items()} | attributes
    said = [{"role": name.split(".")[1], **held} for name, held in events if name.endswith(".message")]
    chosen = [decoded(first(held, "message")) or held for name, held in events if name == "gen_ai.choice"]
    sent = _found(attributes, *_SENT) or _open_inference(attributes, "llm.input_messages") or said
    received = _found(attributes, *_RECEIVED) or _open_inference(attributes, "llm.output_messages") or chosen[:1]
    if answer := _under(attributes, "ai.response"):
        content = first(answer, "text", "object")
        received = received or {"role": "assistant", "content": content, "toolCalls": first(answer, "toolCalls")}
    call = model_call(
        sent or first(attributes, "input.value"),
        received or first(attributes, "output.value"),
        system_in(attributes),
        tools_in(attributes),
        usage=_usage(attributes),
        model=identifier(attributes, *_MODEL),
        id=identifier(attributes, "gen_ai.response.id", "ai.response.id"),
        service_tier=identifier(attributes, "openai.response.service_tier", "gen_ai.openai.response.service_tier"),
        latency=max(latency, 0),
    )
    return call if "usage" in call or "messages" in call else None


def system_in(attributes: Any) -> Any:
    given = first(attributes, "gen_ai.system_instructions")
    return parts if isinstance(parts := decoded(given), list) else given


def tools_in(attributes: Json) -> Any:
    schemas = [first(first(held, "tool"), "json_schema") for held in _numbered(attributes, "llm.tools")]
    offered = decoded(attributes.get("model_request_parameters"))  # Pydantic AI's
    pydantic = listed(first(offered, "function_tools")) + listed(first(offered, "output_tools"))
    return (
        _found(attributes, "gen_ai.tool.definitions", "ai.prompt.tools", "llm.request.functions") or schemas or pydantic
    )


def _open_inference(attributes: Json, prefix: str) -> list[Json]:
    """OpenInference wraps each message, part and call in a field that names its kind."""
    messages = []
    for held in _numbered(attributes, prefix):
        if isinstance(message := first(held, "message"), dict):
            parts = [first(_nested(part), "message_content") for part in listed(message.get("contents"))]
            calls = [first(_nested(call), "tool_call") for call in listed(message.get("tool_calls"))]
            messages.append({"role": None, **message, "contents": list(filter(None, parts)), "tool_calls": calls})
    return messages


def _numbered(attributes: Json, prefix: str) -> list[Any]:
    return [_nested(item) for item in listed(decoded(_under(attributes, prefix)) or None)]


def _found(attributes: Json, *prefixes: str) -> Any:
    return next(filter(None, (_under(attributes, prefix) for prefix in prefixes)), None)


def _under(attributes: Json, prefix: str) -> Any:
    """The attribute of this name, or else the value that those below it spell out."""
    start = f"{prefix}."
    below = {key.removeprefix(start): value for key, value in attributes.items() if key.startswith(start)}
    return attributes.get(prefix) or _nested(below)


def _nested(flat: Any, depth: int = 8) -> Any:
    """`{"0.role": r}` as `[{"role": r}]`."""
    if not isinstance(flat, dict) or not depth:
        return flat
    groups: dict[str, Json] = {}
    for key, value in flat.items():
        head, _, rest = key.partition(".")
        groups.setdefault(head, {})[rest] = value
    tree = {head: group[""] if "" in group else _nested(group, depth - 1) for head, group in groups.items()}
    numbers = sorted((head for head in tree if head.isdecimal()), key=count)
    return [tree[number] for number in numbers] if numbers else tree


def _events(raw: Json) -> list[tuple[str, Json]]:
    """Earlier conventions put the messages in a span's events."""
    named = ((str(first(event, "name")), event) for event in listed(first(raw, "events", "span_events")))
    return [(name, _attributes(event)) for name, event in named if name.startswith("gen_ai.")]


def _attributes(holder: Any) -> Json:
    """By their dotted names, whether they are listed, nested, or columns of a table."""
    held = first(holder, "attributes", "tags")
    if isinstance(held, list):
        return {str(first(pair, "key")): _plain(first(pair, "value")) for pair in held}
    columns = holder.items() if isinstance(holder, dict) else ()
    held = decoded(held) or {key.partition(".")[2]: value for key, value in columns if key.startswith("attributes.")}
    return dict(_flattened(held, "")) if isinstance(held, dict) else {}


def _flattened(held: Json, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in held.items():
        yield prefix + key, value
        if isinstance(value, dict) and prefix.count(".") < 3:
            yield from _flattened(value, f"{prefix}{key}.")


def _plain(value: Any) -> Any:
    """OTLP wraps each value in a field that names its type."""
    if not isinstance(value, dict):
        return value
    kind, held = next(iter(value.items()), ("", None))
    if kind.startswith("array"):
        return [_plain(item) for item in listed(first(held, "values"))]
    return _attributes({"attributes": first(held, "values")}) if kind.startswith("kvlist") else held


def seconds(moment: Any) -> float | None:
    """JavaScript's exporters write seconds and nanoseconds as a pair."""
    if isinstance(moment, list) and len(moment) == 2:
        moment = count(moment[0]) + count(moment[1]) / 1e9
    with suppress(ValueError):
        return read_timestamp(moment) if type(moment) in (str, int, float) else None
    return None


def _usage(attributes: Json) -> Json | None:
    input, output, read, *others = (count(first(attributes, *names)) for names in _USAGE)
    return chat_usage(input, output, read if any(name in attributes for name in _USAGE[2]) else None, *others)
