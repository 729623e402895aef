"""Langfuse: a downloaded trace, a page of its API, or exported observations."""

from collections.abc import Iterator
from typing import Any

from ctxcli.core.transcript import Json
from ctxcli.formats.apps.any_messages import decoded, first, listed
from ctxcli.formats.fields import identifier
from ctxcli.formats.traces import otel
from ctxcli.formats.traces.calls import Span, chat_usage, count, model_call

_LABELS = {
    "conversation_id": ("sessionId", "session_id"),
    "user_id": ("userId", "user_id"),
    "project": ("projectId", "project_id"),
}


def is_trace(value: Json) -> bool:
    return "messages" not in value and any(map(_is_observation, _observations(value)[:1]))


def _observations(value: Json) -> list[Any]:
    return listed(first(value, "observations", "data") or first(value.get("trace"), "observations") or value)


def _is_observation(value: Any) -> bool:
    kind = first(value, "type")
    return (
        isinstance(kind, str) and kind.isupper() and bool(first(value, "traceId", "trace_id")) and "role" not in value
    )


def spans(value: Json) -> Iterator[Span]:
    trace = value["trace"] if isinstance(value.get("trace"), dict) else value
    for raw in filter(_is_observation, _observations(value)):
        start, end = (otel.seconds(first(raw, f"{edge}Time", f"{edge}_time")) for edge in ("start", "end"))
        yield Span(
            identifier(raw, "traceId", "trace_id") or "",
            identifier(raw, "id") or "",
            identifier(raw, "parentObservationId", "parent_observation_id"),
            start,
            {name: identifier(raw, *keys) or identifier(trace, *keys) for name, keys in _LABELS.items()},
            _call(raw, end - start if start and end and end > start else 0) if raw["type"] == "GENERATION" else None,
        )


def _call(raw: Json, latency: float) -> Json:
    metadata, defined = decoded(raw.get("metadata")), first(raw, "toolDefinitions", "tool_definitions")
    attributes = found if isinstance(found := decoded(first(metadata, "attributes")), dict) else {}
    if isinstance(defined, dict):  # by name
        defined = [{"name": name} | held for name, text in defined.items() if isinstance(held := decoded(text), dict)]
    cost = first(first(raw, "providedCostDetails", "provided_cost_details"), "total")  # any other is an estimate
    return model_call(
        raw.get("input"),
        raw.get("output"),
        otel.system_in(attributes),
        first(metadata, "tools") or otel.tools_in(attributes) or defined,
        usage=_usage(decoded(first(raw, "usageDetails", "usage_details", "usage"))),
        model=identifier(raw, "model", "providedModelName", "provided_model_name"),
        cost=cost if isinstance(cost, int | float) else None,
        latency=latency,
    )


def _usage(details: Any) -> Json | None:
    """Langfuse's figures do not overlap: `input` leaves out `input_cached_tokens`, and so on."""
    figures = {name.lower(): count(figure) for name, figure in details.items()} if isinstance(details, dict) else {}

    def total(*words: str) -> int:
        return sum(figure for name, figure in figures.items() if any(word in name for word in words))

    return chat_usage(
        total("input") or figures.get("prompt_tokens", 0),
        total("output") or figures.get("completion_tokens", 0),
        total("cached", "cache_read"),
        total("cache_creation", "cache_write"),
        total("reasoning"),
    )
