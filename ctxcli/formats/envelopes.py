"""Reads a request's tools, output schema and settings, in any provider's spelling."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import CacheMarks, Envelope, Json, Tool, ToolChoice
from ctxcli.formats.fields import field_names
from ctxcli.formats.format import ApiFormat
from ctxcli.formats.show_tool import is_show_tool
from ctxcli.formats.usage import TERM_KEYS, read_terms

_Object = Mapping[str, Any]
_OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "maxOutputTokens", "max_tokens")
_TOOL_SCHEMAS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameters_json_schema",
    "format",
)
_GEMINI_SCHEMAS = ("responseJsonSchema", "response_json_schema", "responseSchema", "response_schema")
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint", "cachePoint")
SETTINGS = frozenset((*_OUTPUT_LIMITS, *TERM_KEYS)) | field_names(  # all the fields that `_read` is given
    "generationConfig generation_config config tools functions tool_choice function_call toolConfig tool_config "
    "parallel_tool_calls thinking reasoning truncation response_format text output_config output_format "
    "prompt_cache_options prompt_cache_retention"
)
_LONG_LIFETIMES = ("1h", "12h")
_SCALARS = frozenset((int, bool, str))
_CHOICES: dict[str, ToolChoice] = {"none": "none", "required": "required", "any": "required"}


def read_envelope(body: Json, api_format: ApiFormat) -> Envelope:
    spelled = api_format.settings(body)
    settings = {key: spelled[key] for key in SETTINGS.intersection(spelled) if spelled[key] is not None}
    # The small records of a large log mostly have the same few numbers and words for settings.
    read = _read_once if _SCALARS.issuperset(map(type, settings.values())) else _read
    return read(api_format, api_format.continues(body), *_cache_marks(spelled), **settings)


def _read(api_format: ApiFormat, continues: bool, marks: CacheMarks | None, lifetime: str, **record: Any) -> Envelope:
    options = _object(record, "prompt_cache_options")
    generation = _object(record, "generationConfig", "generation_config", "config")
    listed = record.get("tools") or record.get("functions") or generation.get("tools")
    tools, hosted_tools = read_tools(listed)
    choice, forced = _tool_choice(record)
    thinking = _object(record, "thinking")
    limits = (holder.get(key) for holder in (record, generation) for key in _OUTPUT_LIMITS)
    context = _object(record, "reasoning").get("context")
    return Envelope(
        api=api_format.api,
        tools=tools,
        hosted_tools=hosted_tools,
        offers_fetch=any(is_show_tool(tool.get("name")) for tool in _declarations(listed, with_deferred=True)),
        max_output=next((limit for limit in limits if type(limit) is int and limit > 0), None),
        continues=continues,
        truncates_itself=record.get("truncation") == "auto",
        drops_stale_thinking=_object(thinking, "block_binding").get("prefix_mismatch_behavior") == "drop_block",
        tool_choice=choice,
        forced_tool=forced,
        parallel_calls=record.get("parallel_tool_calls") is not False,
        output_schema=_output_schema(record, generation),
        thinking=thinking["type"] if thinking.get("type") in ("enabled", "adaptive") else None,
        task_budget=bool(_object(record, "output_config").get("task_budget")),
        replays_reasoning=context == "all_turns" if context in ("all_turns", "current_turn") else None,
        price_terms=read_terms(record),
        cache_marks=marks,
        cache_long_lived=(lifetime or options.get("ttl")) in _LONG_LIFETIMES,
        cache_in_memory=record.get("prompt_cache_retention") in ("in_memory", "in-memory"),
        cache_explicit=options.get("mode") == "explicit",
    )


_read_once = lru_cache(maxsize=64, typed=True)(_read)


def read_tools(tools: Any) -> tuple[tuple[Tool, ...], tuple[str, ...]]:
    """The functions among tool definitions in any provider's spelling, and the names of the provider's own tools."""
    declared = list(_declarations(tools))
    hosted = (str(found.get("type") or next(iter(found))) for found in declared if not _is_function(found))
    return tuple(_tool(found) for found in declared if _is_function(found)), tuple(hosted)


def _object(holder: _Object, *keys: str) -> _Object:
    """The first of these fields that holds an object, else an empty one."""
    for key in keys:
        if isinstance(value := holder.get(key), dict):
            return value
    return {}


def _declarations(tools: Any, with_deferred: bool = False) -> Iterator[_Object]:
    if isinstance(tools, str):  # ShareGPT keeps the list as JSON text
        try:
            tools = json.loads(tools.strip() or "[]")
        except (ValueError, RecursionError) as error:
            raise CtxError(f"its tools are text that is not valid JSON: {error}") from error
    for tool in tools if isinstance(tools, list) else [tools]:
        if not isinstance(tool, dict) or not tool or (tool.get("defer_loading") is True and not with_deferred):
            continue  # a deferred tool is not in the prompt until it is loaded
        group = tool.get("functionDeclarations") or tool.get("function_declarations") or tool.get("tools")
        if isinstance(group, list | dict):
            yield from _declarations(group, with_deferred)
        else:
            yield _object(tool, "function", "custom", "toolSpec") or tool


def _is_function(declared: _Object) -> bool:
    return "name" in declared and declared.get("type") in (None, "function", "custom")


def _tool(declared: _Object, schema_keys: tuple[str, ...] = _TOOL_SCHEMAS) -> Tool:
    name, description = (str(declared.get(key) or "") for key in ("name", "description"))
    return Tool(name, description, _object(declared, *schema_keys) or None, declared.get("strict") is True)


def _tool_choice(record: _Object) -> tuple[ToolChoice, str | None]:
    gemini = _object(_object(record, "toolConfig", "tool_config"), "functionCallingConfig", "function_calling_config")
    choice = record.get("tool_choice") or record.get("function_call") or gemini.get("mode")
    if isinstance(choice, dict):
        if name := (_object(choice, "function") or choice).get("name"):
            return "required", str(name)
        choice = choice.get("mode") or choice.get("type")
    return _CHOICES.get(str(choice or "auto").lower(), "auto"), None


def _output_schema(record: _Object, generation: _Object) -> Tool | None:
    if schema := _object(generation, *_GEMINI_SCHEMAS):
        return Tool("", parameters=schema)
    wanted = (
        _object(_object(record, "response_format"), "json_schema")
        or _object(_object(record, "text", "output_config"), "format")
        or _object(record, "output_format")
    )
    return _tool(wanted, ("schema",)) if _object(wanted, "schema") else None


def asks_for_long_cache(body: _Object) -> bool:
    """Whether the request's cache writes are billed at the rate of the longer lifetime."""
    return (_cache_marks(body)[1] or _object(body, "prompt_cache_options").get("ttl")) in _LONG_LIFETIMES


def _cache_marks(body: _Object) -> tuple[CacheMarks | None, str]:
    """Where the request has cache breakpoints, and the lifetime that the last one names."""
    turns = body.get("messages") or body.get("input")
    prompt: list[Any] = [body.get("tools"), body.get("system")]
    history: list[Any] = [[body]]
    holder = prompt  # a system message later on, as Claude Code sends, is part of the history
    for turn in turns if isinstance(turns, list) else ():
        if isinstance(turn, dict):
            holder = holder if turn.get("role") in ("system", "developer") else history
            holder.append(turn.get("content"))
    early, late = _last_mark(prompt), _last_mark(history)
    if not (last := late or early):
        return None, ""
    return "both" if early and late else "messages" if late else "system", str(
        _object(last, *CACHE_MARKS).get("ttl") or ""
    )


def _last_mark(lists: list[Any]) -> _Object | None:
    """The last block of these lists that bears a cache breakpoint."""
    for blocks in reversed(lists):
        for block in reversed(blocks) if isinstance(blocks, list) else ():
            if isinstance(block, dict) and any(map(block.get, CACHE_MARKS)):
                return block
    return None
