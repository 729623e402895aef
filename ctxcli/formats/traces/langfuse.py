"""Langfuse: a downloaded trace, a page of its API, or exported observations."""

import re
from collections.abc import Iterator
from typing import Any

from ctxcli.core.transcript import Json
from ctxcli.formats.fields import decoded, first, identifier, listed
from ctxcli.formats.traces import otel
from ctxcli.formats.traces.calls import Span, chat_usage, count, model_call

_LABELS = {
    "conversation_id": ("sessionId", "session_id"),
    "user_id": ("userId", "user_id"),
    "project": ("projectId", "project_id"),
}
_TIER_KEY = re.compile(r"(?:in|out)put_(priority|flex)")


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
    """Chat usage from `usageDetails`.

    Langfuse takes each `input_...` figure out of `input`, and likewise for output. Beside them it keeps a provider's
    raw fields, which may repeat the same tokens.
    """
    figures = {name.lower(): count(figure) for name, figure in details.items()} if isinstance(details, dict) else {}

    def total(pattern: str) -> int:
        return sum(figure for name, figure in figures.items() if re.search(pattern, name))

    def side(name: str, other_name: str) -> int:
        """The priority tier's figures are not taken out, so they repeat the rest."""
        found = max(total(f"^{name}(?!_priority|.*(cache|ephemeral))"), total(f"^{name}_priority(?!.*cache)"))
        return found or figures.get(other_name, 0)

    read = max(total("^input.*(cached|cache_read)"), total("^cached_modality"), total("^cache_read"))
    long = max(total("^input.*(1h|12h)"), total("^cache.*(1h|12h)"))
    short = max(total("^input.*(5m|30m)"), total("^cache.*(5m|30m)"))
    whole = (total(f"^{start}cache_(creation|write)(_input)?(_tokens)?$") for start in ("", "input_(flex_|priority_)?"))
    written = max(long + short, *whole)
    input, thoughts = side("input", "prompt_tokens"), figures.get("thoughts_token_count", 0)
    output = side("output", "completion_tokens") + thoughts
    stated = figures.get("total") or figures.get("total_tokens", 0)
    if total("^input_priority"):
        input = max(input, total("^input_priority"))
    elif stated != input + output:  # else the total shows that nothing was taken out
        input += read + written
    said = read if any("cache" in name.lower() for name in figures) else None
    usage = chat_usage(input, output, said, written, total("^output.*reasoning") + thoughts, stated, long)
    tier = next((found[1] for name in figures if (found := _TIER_KEY.match(name))), None)
    known = "^(input|output|total|cache|prompt_tokens$|completion_tokens$|thoughts_token_count$)"
    unknown = {name: figure for name, figure in figures.items() if not re.match(known, name)}
    return usage and unknown | usage | {"service_tier": tier}
