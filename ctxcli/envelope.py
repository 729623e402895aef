"""What a request holds besides its messages."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Api = Literal["chat", "responses", "anthropic", "gemini"]


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Envelope:
    api: Api = "chat"
    tools: tuple[Tool, ...] = ()
    max_output: int | None = None
    continues: bool = False  # earlier turns live on the server, so a leading result needs no call here
    drops_stale_thinking: bool = False  # the provider is asked to discard invalid thinking blocks itself
