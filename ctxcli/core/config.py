"""The contents of `ctx.toml`, and the defaults that settings share with the code that uses them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

SUMMARY_DAYS = 3
FACT_DAYS = 30
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Config:
    path: str = ""
    flags: Mapping[str, Any] = field(default_factory=dict)  # the top-level keys
    named: bool = False  # the user named the file, as opposed to its being found in the project
    # Every further field is the table of that name, which the code that uses it checks.
    strategies: Mapping[str, Any] = field(default_factory=dict)
    intents: Mapping[str, Any] = field(default_factory=dict)
    tools: Mapping[str, Any] = field(default_factory=dict)
    models: Mapping[str, Any] = field(default_factory=dict)
    exchange: Mapping[str, Any] = field(default_factory=dict)


def without_secrets(url: str) -> str:
    """A configured URL as messages may show it: with no login and no query."""
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
