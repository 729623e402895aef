"""Keeps Claude's thinking valid when the proxy sends something other than the trim that the engine expects.

A thinking block is bound to the request that made it. The engine sees to that while every request is trimmed. After a
fallback to the original, or a second try, only the proxy knows what was really sent.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ctxcli.core.jsonio import dumps, loads

_SIGNATURE = re.compile(rb'"signature"\s*:\s*("[^"]+")')
_REFUSAL = re.compile(r"bound to a different conversation|invalid .?signature.? in .?thinking", re.IGNORECASE)
_BLOCKS = ("thinking", "redacted_thinking")
_CHAT_FIELDS = ("thinking_blocks", "reasoning_details")  # in which gateways carry the blocks
_MOST_SIGNATURES = 100_000


def is_refused_for_thinking(error: str) -> bool:
    return bool(_REFUSAL.search(error))


class InvalidThinking:
    """The thinking blocks that the provider would refuse in one kind of request. The oldest are forgotten."""

    def __init__(self) -> None:
        self._signatures: dict[int, None] = {}

    def __bool__(self) -> bool:
        return bool(self._signatures)

    def add(self, text: bytes) -> None:
        """Takes in every block of a request, a reply or a stream."""
        self._signatures.update(dict.fromkeys(_signatures(text)))
        if len(self._signatures) > _MOST_SIGNATURES:
            self._signatures = dict.fromkeys(list(self._signatures)[_MOST_SIGNATURES // 2 :])

    def removed_from(self, request: bytes) -> bytes | None:
        """The request without those blocks, or None if it has none. Earlier blocks go too, as none may be skipped."""
        if not self._is_in(request):
            return None
        try:
            body = loads(request)
            messages = body["messages"]
            end = 1 + max(index for index, message in enumerate(messages) if self._is_in(dumps(message)))
            messages[:end] = filter(None, map(_without_thinking, messages[:end]))
        except (ValueError, LookupError, TypeError, AttributeError):  # the provider will say what is wrong with it
            return None
        return dumps(body)

    def _is_in(self, text: bytes) -> bool:
        return any(signature in self._signatures for signature in _signatures(text))


def _signatures(text: bytes) -> Iterator[int]:
    for quoted in _SIGNATURE.findall(text):
        with suppress(ValueError):
            yield hash(loads(quoted))  # a client may escape other characters than the provider did


def _without_thinking(message: dict[str, Any]) -> dict[str, Any] | None:
    """None if the message held nothing else."""
    kept = {name: value for name, value in message.items() if name not in _CHAT_FIELDS}
    if isinstance(content := kept.get("content"), list) and content:
        kept["content"] = [block for block in content if block.get("type") not in _BLOCKS]
        if not (kept["content"] or kept.get("tool_calls")):
            return None
    return kept
