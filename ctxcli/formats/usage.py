"""Reads any provider's record of what was billed into a `Usage`."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

from ctxcli.core.transcript import Json
from ctxcli.core.usage import Terms, Usage
from ctxcli.formats.fields import first, listed

# The names that providers give each figure, in lower case and without underscores, so that the JSON and the Python
# spelling are one. Nested keys are joined with a dot, and `_figure_named` shortens the names of the details.
_NAMES = {
    "input": "prompttokens inputtokens prompttokencount",
    "tool_prompt": "tooluseprompttokencount",
    "output": "completiontokens outputtokens candidatestokencount",
    "total": "totaltokens totaltokencount",
    "read": "in.cachedtokens in.cacheread in.cachereadtokens in.cachereadinputtokens cachedinputtokens cachedtokens "
    "promptcachehittokens cachedcontenttokencount cachereadtokens cachedprompttexttokens numcachedtokens",
    "write": "in.cachewritetokens in.cachecreationtokens in.cachecreationinputtokens in.cachecreation cachewritetokens",
    "read_beside": "cachereadinputtokens",
    "write_beside": "cachecreationinputtokens cachewriteinputtokens",
    "write_short": "cachecreation.ephemeral5minputtokens in.ephemeral5minputtokens cachedetails.5m "
    "in.cachecreationtokendetails.ephemeral5minputtokens in.cachewritetokensdetails.ttl30mtokens "
    "in.cachecreation.ephemeral5minputtokens",
    "write_long": "cachecreation.ephemeral1hinputtokens in.ephemeral1hinputtokens cachedetails.1h "
    "in.cachecreationtokendetails.ephemeral1hinputtokens in.cachewritetokensdetails.ttl12htokens "
    "in.cachecreation.ephemeral1hinputtokens",
    "reasoning": "out.reasoningtokens out.thinkingtokens out.reasoning reasoningtokens reasoningoutputtokens",
    "reasoning_beside": "thoughtstokencount",
    "cost": "cost cost.totalcost",
    "upstream_cost": "costdetails.upstreaminferencecost",
    # The rest become `Usage.units`.
    "input_audio": "in.audiotokens in.audio inputaudiotokens",
    "input_image": "in.imagetokens in.image in.document",
    "input_video": "in.videotokens in.video",
    "cache_audio_read": "in.cachedtokensdetails.audiotokens cachetokensdetails.audio cacheaudioreadtokens",
    "cache_image_read": "in.cachedtokensdetails.imagetokens cachetokensdetails.image cachetokensdetails.document",
    "cache_video_read": "cachetokensdetails.video",
    "output_audio": "out.audiotokens out.audio outputaudiotokens",
    "output_image": "out.imagetokens out.image",
    "output_video": "out.videotokens out.video",
    "output_citation": "citationtokens",
    "web_searches": "servertooluse.websearchrequests numsearchqueries toolcallsdetails.searchweb.invocation "
    "in.websearchrequests",
    "audio_seconds": "billableaudioseconds",
    "input_text_messages": "inputtextmessages",
}
_FIGURES = {name: figure for figure, names in _NAMES.items() for name in names.split()}
# Sums, shares of what is priced already, timings, and tools that cost only their tokens.
_NOT_BILLED_WORDS = frozenset(("total", "cost", "text", "prediction", "time", "timestamp", "duration", "latency", "ms"))
_NOT_BILLED = re.compile(
    r"cachemiss|nocache|uncached|tooluseprompt|webfetch|toolsearch|^requests$|^toolcalls$|persec"
    r"|^cache(?:read|write)inputtokencount$|\.(?:flex|priority)$"
)
_DETAILS = re.compile(r"^(?:(prompt|input)|completion|output|candidates)tokens?details\.(?:(?:flex|priority)(?=\w))?")
TERM_KEYS = {
    **dict.fromkeys(("service_tier", "serviceTier", "trafficType", "traffic_type"), "service_tier"),
    "speed": "speed",
    "inference_geo": "inference_geo",
}
_STANDARD = ("", "standard", "default", "auto", "standard_only", "unspecified", "on_demand", "global", "not_available")
_HOSTED_CALLS = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
_NAMES_CACHE = re.compile("cache|total_?token_?count", re.IGNORECASE)
_LARGEST = 2**53
_UNEXPLAINED = "usage.total_tokens beyond its parts"
# Anthropic does not bill a refusal in these categories if it comes before any output.
_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")


def read_usage(raw: Any, faults: list[str] | None = None, response: Mapping[str, Any] | None = None) -> Usage | None:
    """The usage in a provider's `usage` object, or None if it shows no input. Adds what is amiss to `faults`.

    The `response` around it can name a service tier, be a refusal, and hold hosted tools' calls that have a fee.
    """
    if not isinstance(raw, dict):
        return None
    faults, response = [] if faults is None else faults, response or {}
    figures: dict[str, float] = {}
    _collect(raw, "", figures, faults)
    if "output" in response or "candidates" in response:
        figures = {**_hosted_calls(response), **figures}
    terms = read_terms(raw, response)
    usage = _in_buckets(figures, raw, terms, faults, hides_thinking="gemini" in str(response.get("model")).lower())
    if (passes := _objects(raw, "iterations")) and (len(passes) > 1 or not usage):
        usage = _with_iterations(usage, passes, response, terms, faults)
    if usage and response.get("stop_reason") == "refusal":
        said = [block for block in _objects(response, "content") if block.get("type") != "fallback"]
        return usage if said else _as_refused(usage, response.get("stop_details"))
    return usage


def read_terms(*holders: Mapping[str, Any]) -> Terms:
    """The service tier, speed and region that are not the standard ones. The first holder to name each decides."""
    named: dict[str, str] = {}
    for holder in holders:
        for key in TERM_KEYS.keys() & holder.keys():
            value = holder[key].get("type") if isinstance(holder[key], dict) else holder[key]
            if isinstance(value, str):
                named.setdefault(TERM_KEYS[key], value[:40].strip().lower().removeprefix("on_demand_"))
    found = ((term, value) for term, value in named.items() if value not in _STANDARD)
    return tuple(sorted(("processing" if value == "batch" else term, value) for term, value in found))


def as_requested(usage: Usage, record: Mapping[str, Any], request: Mapping[str, Any], response: Any) -> Usage:
    """A request's own terms hold where its response names none. A line of a batch's results has a `custom_id`."""
    stated = response.get("usage")
    terms = {*usage.terms, *read_terms(stated if isinstance(stated, dict) else {}, response, request)}
    if "custom_id" in record:
        terms.add(("processing", "batch"))
    return replace(usage, terms=tuple(sorted(terms))) if terms else usage


def _in_buckets(
    figures: dict[str, float], raw: Mapping[str, Any], terms: Terms, faults: list[str], hides_thinking: bool
) -> Usage | None:
    def take(figure: str) -> int:
        return int(figures.pop(figure, 0))

    anything = bool(figures)
    stated, read, write = take("input") + take("tool_prompt"), take("read"), take("write")
    read_beside, write_beside = take("read_beside"), take("write_beside")
    write_long = take("write_long")
    by_lifetime = take("write_short") + write_long
    if read > stated:
        faults.append(f"the usage has {read:,} cached tokens in an input of {stated:,}, so the input counts as larger")
    # Proxies copy Anthropic's cache fields next to a `prompt_tokens` that already includes them.
    if read or write or "prompt_tokens" in raw or "input_token_details" in raw or "cached_input_tokens" in raw:
        read, write = read or read_beside, write or write_beside or by_lifetime
        if read <= stated < read + write:  # some include the reads alone
            stated += write
        plain = max(0, stated - read - write)
    else:
        plain, read, write = stated, read_beside, write_beside or by_lifetime
    if not plain + read + write:
        if anything and all(_figure_named(key) != "input" for key in raw):
            faults.append("the usage has no input tokens under a name that ctx knows, so the turn is counted instead")
        return None
    write_long = min(write, write_long)
    output, reasoning = take("output") + int(figures.get("output_citation", 0)), take("reasoning")
    # The total shows whether a provider that uses OpenAI's names left reasoning outside the output.
    total = take("total")
    if total - output - reasoning not in (stated, plain + read + write) and "output_citation" not in figures:
        reasoning = min(reasoning, output)
        output -= reasoning
    thoughts = take("reasoning_beside")
    if total == stated + output:  # Qwen Code puts OpenAI's figures, with reasoning in the output, under Gemini's names
        output -= min(thoughts, output)
    reasoning += thoughts
    if (surplus := total - plain - read - write - output - reasoning) > 0:
        if hides_thinking:  # Gemini's OpenAI-compatible endpoint reports it nowhere else
            reasoning += surplus
        else:
            figures[_UNEXPLAINED] = surplus
    # With the user's own key, a router's `cost` is only its fee, and the provider bills the rest.
    upstream = figures.pop("upstream_cost", 0)
    billed = figures.pop("cost", 0) + (upstream if raw.get("is_byok") else 0)
    units = _units(figures, plain) if figures else ()
    usage = Usage(plain, read, write - write_long, write_long, output, reasoning, billed or None, units, terms)
    if billed and isinstance(currency := raw.get("cost_currency"), str) and currency != "USD":
        usage = replace(usage, billed_usd=None, billed_amount=billed, billed_currency=currency)
    return replace(usage, stated_no_hit=True) if not read and _states_cache(raw) else usage


def _states_cache(raw: Mapping[str, Any]) -> bool:
    """Whether the usage has a figure for the cache. Gemini's own object, which has a total, leaves out every zero."""
    return any(
        _states_cache(value) if isinstance(value, dict) else value is not None and _NAMES_CACHE.search(str(key))
        for key, value in raw.items()
    )


def _units(figures: dict[str, float], plain: int) -> tuple[tuple[str, float], ...]:
    """Providers count a medium's cached tokens among its input. Unless they say how many, text is cached first."""
    for medium in ("audio", "image", "video"):
        if sent := figures.get(f"input_{medium}"):
            fresh = min(plain, max(0, int(sent - figures.get(f"cache_{medium}_read", 0))))
            figures[f"input_{medium}"], figures[f"cache_{medium}_read"] = fresh, sent - fresh
            plain -= fresh
    return tuple(sorted((unit, amount) for unit, amount in figures.items() if amount))


def _with_iterations(
    whole: Usage | None, passes: list[Json], response: Mapping[str, Any], terms: Terms, faults: list[str]
) -> Usage | None:
    """The usage of the pass that gave the answer, which shows the size of the context, with the others attached."""
    read = [(one, usage) for one in passes if (usage := read_usage({**one, "iterations": None}, faults))]
    if not read:
        return whole
    attempts = [index for index, (one, _) in enumerate(read) if one.get("type") in ("message", "fallback_message")]
    # Where the model changes, one has declined, and a fallback block gives the reason.
    triggers = (block.get("trigger") for block in _objects(response, "content") if block.get("type") == "fallback")
    for index, following in pairwise(attempts):
        one, usage = read[index]
        if one.get("model") != read[following][0].get("model") and (trigger := next(triggers, None)):
            read[index] = one, _as_refused(usage, trigger)
    own = read.pop(attempts[-1] if attempts else -1)[1]
    others = tuple((str(one["model"]) if one.get("model") else None, replace(u, terms=terms)) for one, u in read)
    whole = whole or own
    return replace(own, billed_usd=whole.billed_usd, units=whole.units, terms=terms, iterations=others)


def _as_refused(usage: Usage, details: Any) -> Usage:
    """A refusal reports its tokens whether or not they are billed. One with no output can still report one token."""
    category = details.get("category") if isinstance(details, dict) else None
    return replace(usage, free=usage.output_tokens <= 1 and category in _FREE_REFUSALS)


def _objects(holder: Mapping[str, Any], key: str) -> list[Json]:
    held = holder.get(key)
    return [item for item in held if isinstance(item, dict)] if isinstance(held, list) else []


def _hosted_calls(response: Mapping[str, Any]) -> Counter[str]:
    calls: Counter[str] = Counter()
    for item in _objects(response, "output"):
        action = item["action"].get("type") if isinstance(item.get("action"), dict) else "search"
        if (unit := _HOSTED_CALLS.get(str(item.get("type")))) and action == "search":  # opening a page is free
            calls[unit] += 1
    for candidate in _objects(response, "candidates"):
        grounding = first(candidate, "groundingMetadata", "grounding_metadata")
        queries = listed(first(grounding, "webSearchQueries", "web_search_queries"))
        calls["web_searches"] += len({str(query).strip() for query in queries} - {""})
    return calls


@lru_cache(maxsize=1024)
def _figure_named(name: str) -> str | None:
    """Our name for a provider's figure, or None where it is not billed. One that we do not know keeps its name."""
    short = _DETAILS.sub(lambda found: "in." if found[1] else "out.", name.lower().replace("_", ""))
    words = map(str.lower, re.findall("[A-Z]?[a-z]+|[A-Z]+", name))
    free = _NOT_BILLED.search(short) or not _NOT_BILLED_WORDS.isdisjoint(words)
    return _FIGURES.get(short) or (None if free else f"usage.{name[:60]}")


def _collect(raw: Mapping[str, Any], prefix: str, figures: dict[str, float], faults: list[str]) -> None:
    for key, value in raw.items():
        if not value:
            continue
        name, kind = f"{prefix}{key}", type(value)
        if kind is dict or (kind is list and (value := _by_label(value))):
            if prefix.count(".") < 2:
                _collect(value, f"{name}.", figures, faults)
        elif figure := _figure_named(name):
            if kind is str and value.isdecimal() and len(value) < 16:
                value, kind = int(value), int
            if kind in (int, float) and 0 < value < _LARGEST:
                # Gemini counts a document's tokens as an image's. Other names for one figure are copies of it.
                added = name.lower().endswith((".document", ".image"))
                figures[figure] = figures.get(figure, 0) + value if added else figures.get(figure, value)
            elif figure in _NAMES and value and figure not in ("total", "cost"):
                faults.append(f"the usage has {repr(value)[:40]} as {name!r}, which is not a count, and is ignored")


def _by_label(items: list[Any]) -> dict[str, Any]:
    """Gemini lists tokens by modality, and Bedrock by cache lifetime."""
    return {
        label: item.get("tokenCount") or item.get("token_count") or item.get("inputTokens")
        for item in items
        if isinstance(item, dict) and isinstance(label := item.get("modality") or item.get("ttl"), str)
    }
