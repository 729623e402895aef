"""What a request holds besides its messages."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ctxcli.core.usage import Terms

Api = Literal["chat", "responses", "anthropic", "gemini", "bedrock", "ai-sdk", "pydantic-ai"]
ToolChoice = Literal["auto", "none", "required"]
CacheMarks = Literal["system", "messages", "both"]


@dataclass(frozen=True, slots=True)
class Tool:
    """A function the model may call, or the schema that its answer must follow."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] | None = None
    strict: bool = False


@dataclass(frozen=True, slots=True)
class Envelope:
    api: Api = "chat"
    tools: tuple[Tool, ...] = ()
    system: tuple[str, ...] = ()  # a prompt that the caller sends apart, so it is counted and never written
    max_output: int | None = None
    continues: bool = False  # earlier turns live on the server, so a leading result needs no call here
    truncates_itself: bool = False  # the provider is asked to drop what does not fit
    drops_stale_thinking: bool = False  # the provider is asked to discard invalid thinking blocks itself
    hosted_tools: tuple[str, ...] = ()  # tools that the provider defines and words itself, such as web search
    offers_fetch: bool = False  # `ctx_show` is among the tools, or the deferred ones
    tool_choice: ToolChoice = "auto"
    forced_tool: str | None = None
    parallel_calls: bool = True
    output_schema: Tool | None = None
    thinking: Literal["enabled", "adaptive"] | None = None
    task_budget: bool = False  # the model is told how many tokens the whole task may take
    replays_reasoning: bool | None = None  # whether earlier turns' reasoning is sent again; None leaves it to the model
    cache_marks: CacheMarks | None = None  # where the request has cache breakpoints; tools count as system
    cache_long_lived: bool = False  # it asks for the provider's longer cache lifetime
    cache_in_memory: bool = False  # it asks OpenAI for minutes in place of a day
    cache_explicit: bool = False  # it switches off the caching that the provider does unasked
    price_terms: Terms = ()  # the service tier, speed and region that it asks for
