"""What tools' results and definitions cost over their whole stay in the context, and which of them were not needed."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from ctxcli.audit.requests import Context
from ctxcli.audit.result import Audit, Cases, Example, ToolCost
from ctxcli.core.transcript import Call, Envelope, Heading, Tool
from ctxcli.core.usage import Usage
from ctxcli.counting.billing import Billing
from ctxcli.tokens import meter_for
from ctxcli.tokens.framing import compact, parsed, result_name

LARGE_RESULT = 5000  # tokens
_SMALLEST_REPEAT = 100  # tokens; an "ok" is no larger than saying "unchanged"
_ARGUMENT_CHARS = 48
_ANSWER_UNCHANGED = 'Have a tool answer "unchanged" while its earlier result is still in the context.'
_LIMIT_RESULTS = f"Limit a tool's result to {LARGE_RESULT:,} tokens, and page or filter the rest"
_LIMIT_SETTINGS = {"codex": f": tool_output_token_limit = {LARGE_RESULT} in Codex's config.toml"}


@dataclass(slots=True)
class _Held:
    """A result or a definition, over all the contexts that hold it."""

    tool: str
    tokens: float
    turn: int  # the first that sent it
    call: Call | None = None
    requests: int = 0
    cost_usd: float = 0.0
    fixed_usd: float = 0.0
    repeated_usd: float = 0.0  # the part of `fixed_usd` during which an equal result stood before it
    repeats_turn: int = 0


def audit_tools(contexts: Sequence[Context], billing: Billing, audit: Audit, every_call: bool) -> None:
    """Without `every_call`, a result that cost nothing is left out, as it was not sent in the audited time."""
    results: dict[object, _Held] = {}
    definitions: dict[str, _Held] = {}
    tools: tuple[Tool, ...] = ()
    tool_sizes: list[float] = []
    for context in contexts:
        audit.called.update(call.name for step in context.steps for call in step.head.calls)
        if context.requests:
            if context.envelope.tools != tools:
                tools, tool_sizes = context.envelope.tools, definition_sizes(context.envelope, billing)
            if tools or any(step.results for step in context.steps):
                _add_costs(context, tool_sizes, billing, results, definitions)
    conversation = Heading.of(billing.transcript)
    limit_results = f"{_LIMIT_RESULTS}{_LIMIT_SETTINGS.get(billing.transcript.format, '')}."
    for held in results.values():
        if held.cost_usd or every_call:
            audit.returned(ToolCost(held.tool, 1, round(held.tokens), held.cost_usd))
        if held.repeated_usd:
            detail = f"{_label(held)} returned the same {held.tokens:,.0f} tokens as at turn {held.repeats_turn}"
            example = Example(held.repeated_usd, conversation, held.turn, detail)
            audit.found("repeated-result", _ANSWER_UNCHANGED, held.tool, example)
        elif held.tokens > LARGE_RESULT and held.fixed_usd:
            detail = f"{_label(held)} returned {held.tokens:,.0f} tokens, sent in {_requests(held)}"
            cost = held.fixed_usd * (1 - LARGE_RESULT / held.tokens)
            audit.found("large-result", limit_results, held.tool, Example(cost, conversation, held.turn, detail))
    for held in definitions.values():
        detail = f"{held.tool}: {held.tokens:,.0f} tokens in {_requests(held)}"
        audit.definitions[held.tool] += Cases.of(Example(held.fixed_usd, conversation, held.turn, detail), held.tool)


def _add_costs(
    context: Context,
    tool_sizes: list[float],
    billing: Billing,
    results: dict[object, _Held],
    definitions: dict[str, _Held],
) -> None:
    # The blocks of a request are its tool definitions and then its messages.
    starts = list(accumulate((len(step.messages) for step in context.steps), initial=len(tool_sizes)))
    ends = [starts[request.position] for request in context.requests]
    sizes = _block_sizes(context, tool_sizes, ends, billing)
    costs = _block_costs(context, sizes, ends, [request.turn.usage for request in context.requests])
    fixed = _block_costs(context, sizes, ends, [request.fixed for request in context.requests])

    def add(held: _Held, block: int) -> None:
        held.requests += len(ends) - bisect_right(ends, block)
        held.cost_usd += costs[block]
        held.fixed_usd += fixed[block]

    for block, name in enumerate(tool.name for tool in context.envelope.tools):
        add(definitions.setdefault(name, _Held(name, sizes[block], context.requests[0].turn.number)), block)
    first_of: dict[object, _Held] = {}
    copies: dict[object, int] = {}  # some logs give every call one id
    for start, step in zip(starts, context.steps, strict=False):
        for block, message in enumerate(step.results, start + 1):
            tool = result_name(message, step) or "unnamed"
            sent_at = context.requests[min(bisect_right(ends, block), len(ends) - 1)].turn.number
            copies[message.call_id] = copy = copies.get(message.call_id, 0) + 1
            fresh = _Held(tool, sizes[block], sent_at, step.call_of(message))
            add(held := results.setdefault((message.call_id, copy, tool), fresh), block)
            if sizes[block] >= _SMALLEST_REPEAT and not (message.media or message.opaque):
                first = first_of.setdefault((tool, message.texts), held)
                if first is not held:
                    held.repeated_usd, held.repeats_turn = held.repeated_usd + fixed[block], first.turn


def definition_sizes(envelope: Envelope, billing: Billing) -> list[float]:
    """Each tool's share of what the tools add to a request, beyond the provider's own prompt about tools."""
    whole, least = (
        meter_for(billing.model, replace(envelope, tools=tools)).request(()) for tools in (envelope.tools, (Tool(""),))
    )
    lengths = billing.meter.texts([compact([tool.name, tool.description, tool.parameters]) for tool in envelope.tools])
    return [length * max(0, whole - least) / sum(lengths) for length in lengths]


def _block_sizes(context: Context, tool_sizes: list[float], ends: list[int], billing: Billing) -> list[float]:
    """Counted sizes, fitted to how much each request grew: a log can hold more of a result than was sent."""
    scale = billing.calibration.scale
    sizes = [size * scale for group in (tool_sizes, *billing.meter.steps(context.steps)) for size in group]
    for (start, before), (end, after) in pairwise(zip(ends, context.requests, strict=True)):
        growth, counted = after.turn.usage.input_tokens - before.turn.usage.input_tokens, sum(sizes[start:end])
        if growth >= counted:
            sizes[start] += growth - counted  # what the log does not show goes with the reply, and to no tool
        elif growth > 0:
            sizes[start:end] = [size * growth / counted for size in sizes[start:end]]
    return sizes


def _block_costs(context: Context, sizes: list[float], ends: list[int], usages: list[Usage]) -> list[float]:
    """The dollars paid for each block by all requests. A request reads its start from the cache and pays for the rest.

    Each request only notes where its rate changes, so that the whole takes linear time.
    """
    offsets = list(accumulate(sizes, initial=0.0))
    rate_changes, corrections = [0.0] * len(offsets), [0.0] * len(offsets)
    for request, end, usage in zip(context.requests, ends, usages, strict=True):
        if not (usage.input_tokens and offsets[end]):
            continue
        sent = min(1, usage.input_tokens / offsets[end])  # below 1 where a client removed what the log still shows
        fresh, read_rate = usage.input_tokens - usage.cache_read, request.rates.input_rates[1] / 1e6
        fresh_rate = (request.input_cost(usage) - usage.cache_read * read_rate) / max(1, fresh)
        cached = max(0, offsets[end] - fresh / sent)
        split = min(end, bisect_right(offsets, cached) - 1)
        rate_changes[0] += read_rate * sent
        rate_changes[split] += (fresh_rate - read_rate) * sent
        rate_changes[end] -= fresh_rate * sent
        corrections[split] -= (cached - offsets[split]) * (fresh_rate - read_rate) * sent
    costs = zip(sizes, accumulate(rate_changes), corrections, strict=False)
    return [max(0, round(size * rate + correction, 12)) for size, rate, correction in costs]


def _label(held: _Held) -> str:
    """The call, by its first argument of text. A path is told by its end, and anything else by its start."""
    value = parsed(held.call.arguments) if held.call else ""
    values = value.values() if isinstance(value, dict) else [value]
    text = " ".join(next((one for one in values if isinstance(one, str)), "")[:1000].split())
    if len(text) > _ARGUMENT_CHARS:
        text = text[:_ARGUMENT_CHARS] + "…" if " " in text else "…" + text[-_ARGUMENT_CHARS:]
    return f"{held.tool}({text})"


def _requests(held: _Held) -> str:
    return f"{held.requests:,} request{'s' * (held.requests != 1)}"
