"""What a request holds besides its messages."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from ctxcli.core.usage import Terms

Api = Literal["chat", "responses", "anthropic", "gemini", "bedrock", "ai-sdk", "pydantic-ai"]
ToolChoice = Literal["auto", "none", "required"]
CacheMarks = Literal["system", "messages", "both"]

_ALTERNATING_MODELS = re.compile(r"(?:mis|mix|minis|codes|devs|magis|pix)tral|gemma|llama-?2")


@dataclass(frozen=True, slots=True)
class Tool:
    """A function the model may call, or the schema that its answer must follow."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] | None = None
    strict: bool = False


@dataclass(frozen=True, slots=True)
class Demands:
    """What a format asks of the messages of a request, which trimming must keep true."""

    user_first: bool = False
    user_before_calls: bool = False  # a call follows a user turn or a result, never another reply
    alternation: bool = False  # the user's side, which includes results, and the model's take turns
    system_between_turns: bool = False  # among the messages, a system one follows a user turn and precedes a reply
    joins_turns: bool = False  # roles must alternate, and the format's writer sees to that by joining neighbours
    no_blank_text: bool = False
    system_on_top: bool = False  # the writer may move a system message into the top-level prompt
    results_anywhere: bool = False  # a result is matched to its call by id, wherever it stands
    merges_replies: bool = False  # the provider takes two replies in a row as one
    signed_thinking: bool = False  # reasoning reaches the model with its signature, which a cut can make invalid

    def for_model(self, name: str, alternate: bool = False) -> "Demands":
        """With alternation added, if it is asked for or the model's chat template needs it."""
        wanted = alternate or _ALTERNATING_MODELS.search(name.lower())
        return replace(self, alternation=True) if wanted and not self.joins_turns else self

    def accepted_texts(self, texts: tuple[str, ...], beside_calls: bool) -> tuple[str, ...]:
        """Beside a call, white space passes, since models write it there themselves."""
        if not self.no_blank_text:
            return texts
        return tuple(text for text in texts if text and (beside_calls or not text.isspace()))


@dataclass(frozen=True, slots=True)
class Envelope:
    api: Api = "chat"
    demands: Demands = Demands()
    tools: tuple[Tool, ...] = ()
    max_output: int | None = None
    continues: bool = False  # earlier turns live on the server, so a leading result needs no call here
    truncates_itself: bool = False  # the provider is asked to drop what does not fit
    drops_stale_thinking: bool = False  # the provider is asked to discard invalid thinking blocks itself
    hosted_tools: tuple[str, ...] = ()  # tools that the provider defines and words itself, such as web search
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
